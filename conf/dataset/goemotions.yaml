# GoEmotions: short comments in 7 classes, with no speakers and an official split.
_target_: fl_aver.corpus.goemotions.GoEmotions
root: null
emotions: null
labels: null
speakers: null
