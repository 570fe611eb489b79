# Clients are scored on speakers whom no client trains on: a site on its own, and slices of one corpus on the same.
_target_: fl_aver.corpus.splits.SpeakerIndependent
test: 0.2  # share of the speakers
validation: 0.15  # share of the training data
folds: null  # a number of folds, in place of test
test_speakers: null  # one list per fold, as in [[1,11],[4,10]], in place of test and folds
follow_subsets: false  # true, as in split=auto, puts a corpus's own test subset first
