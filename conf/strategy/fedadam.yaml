_target_: fl_aver.federation.strategies.server_optimizers.FedAdam
lr: 0.003
beta_1: 0.9
beta_2: 0.99
tau: 1e-3
