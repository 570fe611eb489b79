# The corpus's own test subset. If it has none, or split.test, folds or test_speakers is set: speaker_dependent.
defaults:
  - speaker_dependent
  - _self_

follow_subsets: true
