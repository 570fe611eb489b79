_target_: fl_aver.federation.strategies.fednova.FedNova
