# A point of experiment=privacy.
defaults:
  - dp

epsilon: 1.0
