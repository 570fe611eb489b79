# @package _global_
# What do longer face sequences give, and what do they cost?
defaults:
  - mmer
  - override /audio: none
  - override /text: none

hydra:
  sweeper:
    params:
      video.length: 3,5
