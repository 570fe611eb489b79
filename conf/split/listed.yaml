# Folds that are given as files, in EmoBox's layout: fold_N/NAME_train_fold_N.jsonl and NAME_test_fold_N.jsonl.
_target_: fl_aver.corpus.listed.Listed
files: null  # the folder that holds fold_1, fold_2, ...
test: 0.2  # not used
validation: 0.15  # used where a fold has no valid file; 0 for none at all
folds: null  # not used
test_speakers: null  # not used
follow_subsets: false  # not used
