# @package _global_
# What do larger face crops give, and what do they cost?
defaults:
  - mmer
  - override /audio: none
  - override /text: none

hydra:
  sweeper:
    params:
      video.size: 48,96,192
