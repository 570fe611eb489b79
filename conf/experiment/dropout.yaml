# @package _global_
# What does it cost when clients miss rounds?
defaults:
  - best_descent

federation:
  clients: 10
hydra:
  sweeper:
    params:
      federation.dropout: 0,0.3,0.6,0.9
