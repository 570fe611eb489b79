# MELD: lines from a television series, 7 emotions, with an official split.
_target_: fl_aver.corpus.meld.Meld
root: null
emotions: null
labels: null
speakers: null
clips: true  # false reads the text alone, even where the clips are there
