defaults:
  - fedadam
  - _self_

_target_: fl_aver.federation.strategies.server_optimizers.FedYogi
