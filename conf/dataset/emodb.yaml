# EmoDB: 10 actors, 7 emotions, German speech.
_target_: fl_aver.corpus.emodb.Emodb
root: null
emotions: null
labels: null
speakers: null
