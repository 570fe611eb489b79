_target_: fl_aver.federation.strategies.server_optimizers.FedAvgM
lr: 1.0
momentum: 0.5
