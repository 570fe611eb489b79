# Every client holds an equal share of each emotion and speaker.
_target_: fl_aver.corpus.partitions.Iid
