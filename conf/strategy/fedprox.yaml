_target_: fl_aver.federation.strategies.strategy.FedProx
mu: 0.01  # the weight of the clients' pull towards the global model
