_target_: fl_aver.federation.strategies.robust.TrimmedMean
faulty: 1  # values dropped at each end
