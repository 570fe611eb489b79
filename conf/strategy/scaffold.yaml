_target_: fl_aver.federation.strategies.scaffold.Scaffold
lr: 1.0  # the server's step size
