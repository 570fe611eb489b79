# @package _global_
# Does a client do better on its own speakers with a model of its own?
defaults:
  - best_descent
  - override /split: auto

split:
  validation: 0.15  # to pick the best by
hydra:
  sweeper:
    params:
      personalisation.private: "[],[head],[normalisation]"
      personalisation.finetune_epochs: 0,3
