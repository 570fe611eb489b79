_target_: fl_aver.federation.strategies.strategy.Strategy
