_target_: fl_aver.federation.strategies.robust.Median
