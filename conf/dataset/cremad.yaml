# CREMA-D: 91 actors, 6 emotions, sound and picture.
_target_: fl_aver.corpus.cremad.Cremad
root: null
emotions: null
labels: null
speakers: null
