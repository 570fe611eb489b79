# A point of experiment=privacy.
defaults:
  - dp

epsilon: 4.0
