_target_: fl_aver.federation.strategies.flower.FlowerStrategy
name: FedAvg  # a class of flwr.serverapp.strategy, or the import path of your subclass
options: {}  # its arguments, as in +strategy.options.eta=0.01
