# @package _global_
# What does federation gain as clients' emotions grow more unequal? A small alpha is more skew.
defaults:
  - best
  - override /partition: dirichlet

federation:
  clients: 6
hydra:
  sweeper:
    params:
      partition.alpha: 0.1,0.3,1,10
