# RAVDESS: 24 actors, 8 emotions, sound and picture.
_target_: fl_aver.corpus.ravdess.Ravdess
root: null
emotions: null
labels: null
speakers: null
channel: speech  # speech, song or both
