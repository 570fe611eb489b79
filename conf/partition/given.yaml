# The clients that the corpus names, as in a manifest's client column. federation.clients is not used.
_target_: fl_aver.corpus.partitions.Given
