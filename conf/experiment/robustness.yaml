# @package _global_
# One client of seven flips its labels and scales its updates. Which strategies keep the score of the clean run?
defaults:
  - best_descent
  - override /dataset: demo_large

federation:
  clients: 7
conditions:
  flip_labels: true
  update_scale: 10
arms: [federated]

hydra:
  sweeper:
    params:
      strategy: fedavg,median,trimmed_mean,krum
      conditions.faulty_clients: 0,1
