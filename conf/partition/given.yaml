# The sites that the corpus names, as in a manifest's client column, each tested on its own recordings.
# federation.clients is not used.
_target_: fl_aver.corpus.partitions.Given
