# @package _global_
# Which strategy copes best with clients that hold different emotions?
defaults:
  - best
  - override /partition: dirichlet

audio:
  solver: descent
video:
  solver: descent
federation:
  clients: 7
  rounds: 20
hydra:
  sweeper:
    params:
      strategy: fedavg,fedprox,fedavgm,fedadam,fedyogi,median,trimmed_mean,krum
