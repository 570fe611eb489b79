# @package _global_
# What do wrong training labels cost?
defaults:
  - best

hydra:
  sweeper:
    params:
      conditions.label_noise: 0,0.1,0.2,0.4
