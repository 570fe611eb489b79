# Each client holds whole speakers. A corpus that names none is dealt as by iid.
_target_: fl_aver.corpus.partitions.Speakers
