# root is a CSV or xlsx table with the columns path, speaker and emotion, and optionally text, client and subset.
_target_: fl_aver.corpus.manifest.Manifest
root: null
emotions: null
speakers: null
