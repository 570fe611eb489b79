# @package _global_
# Which strategy copes best with clients that hold different emotions?
defaults:
  - best_descent
  - override /partition: dirichlet

federation:
  clients: 7
hydra:
  sweeper:
    params:
      strategy: fedavg,fedprox,scaffold,fednova,fedavgm,fedadam,fedyogi,median,trimmed_mean,krum
