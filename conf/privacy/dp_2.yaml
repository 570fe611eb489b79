# A point of experiment=privacy.
defaults:
  - dp

epsilon: 2.0
