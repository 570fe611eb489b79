# Your own recordings, filed under root as SPEAKER/EMOTION/FILE.
_target_: fl_aver.corpus.folder.Folder
root: null
emotions: null
speakers: null
