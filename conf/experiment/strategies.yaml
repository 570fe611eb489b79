# @package _global_
# Which strategy copes best with clients that hold different emotions?
defaults:
  - best_descent
  - override /partition: dirichlet

federation:
  clients: 7
split:
  validation: 0.15  # to pick the best by
hydra:
  sweeper:
    params:
      strategy: fedavg,fedprox,scaffold,fednova,fedavgm,fedadam,fedyogi,median,trimmed_mean,krum
