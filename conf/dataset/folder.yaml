# Your own recordings, filed under root as SPEAKER/EMOTION/FILE.
_target_: fl_aver.corpus.folder.Folder
root: null
emotions: null
labels: null
speakers: null
pattern: null  # as in "{speaker}/{emotion}/*", which is how the tree is read unless its names show another order
