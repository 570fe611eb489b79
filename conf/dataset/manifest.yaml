# root is a CSV or xlsx table with the columns path, speaker and emotion, and optionally
# start, end, annotator, text, client and subset.
_target_: fl_aver.corpus.manifest.Manifest
root: null
emotions: null
labels: null
speakers: null
columns: null  # our names to the table's, as in {path: file_id}
media: null  # the folder that paths start from; by default the table's
