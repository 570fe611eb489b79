seeds:
- 0
