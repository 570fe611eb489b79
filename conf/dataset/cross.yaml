# Trains on one corpus and tests on another, with split=official. Give train.root and test.root.
# Choose another corpus for a side as in dataset@dataset.test=emodb.
defaults:
  - /dataset@train: ravdess
  - /dataset@test: cremad
  - _self_

_target_: fl_aver.corpus.cross.Cross
root: null  # not used: each side has its own
emotions: null
labels: null
speakers: null  # not used: each side has its own
