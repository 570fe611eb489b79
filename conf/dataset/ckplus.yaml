# CK+48: sequences of three 48x48 faces, 7 emotions.
_target_: fl_aver.corpus.ckplus.CkPlus
root: null
emotions: null
labels: null
speakers: null
