# The corpus's own test subset. If it has none, or split.test, folds or test_speakers is set: speaker_independent.
defaults:
  - speaker_independent
  - _self_

follow_subsets: true
