# The sites that the corpus names, as by given. If it names none, each client holds whole speakers.
_target_: fl_aver.corpus.partitions.Auto
