# eNTERFACE'05: 42 speakers, 6 emotions, sound and picture.
_target_: fl_aver.corpus.enterface.Enterface
root: null
emotions: null
labels: null
speakers: null
keep_incomplete: false  # true adds subject 23, who lacks three clips
