# One client per speaker, named after them. federation.clients is not used.
_target_: fl_aver.corpus.partitions.PerSpeaker
