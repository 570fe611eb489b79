# @package _global_
# What does each epsilon cost, and what does it hide from a membership test? The local arm has no noise.
defaults:
  - best

federation:
  clients: 5
arms: [local, federated]
membership: true

hydra:
  sweeper:
    params:
      privacy: dp_1,dp_2,dp_4,dp,none
