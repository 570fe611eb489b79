# Clients hold uneven shares of each emotion.
_target_: fl_aver.corpus.partitions.Dirichlet
alpha: 0.5  # the lower, the more uneven
