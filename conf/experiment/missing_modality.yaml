# @package _global_
# What happens when some clients, or some clips, have no video?
defaults:
  - best

hydra:
  sweeper:
    params:
      conditions.lacking_clients: 0,1
      conditions.lacking_clips: 0,0.5
