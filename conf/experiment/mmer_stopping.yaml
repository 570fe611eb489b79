# @package _global_
# Which stopping rule gives the best faces network for its time?
defaults:
  - mmer
  - override /audio: none
  - override /text: none

hydra:
  sweeper:
    params:
      stopping.rule: validation_loss,epochs,accuracy
