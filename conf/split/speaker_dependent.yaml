# Each client is scored on held-out takes of its own speakers.
_target_: fl_aver.corpus.splits.SpeakerDependent
test: 0.2  # share of each speaker's takes
validation: 0.15  # share of the training data
folds: null  # a number of folds, in place of test
test_speakers: null  # only for speaker_independent
follow_subsets: false  # true, as in split=auto, puts a corpus's own test subset first
