# Clients are scored on the corpus's own test subset: a site on its own part of it.
_target_: fl_aver.corpus.splits.Official
test: 0.2  # not used
validation: 0.15  # used where the corpus has no validation subset; 0 for none at all
folds: null  # not used
test_speakers: null  # not used
follow_subsets: false  # not used
