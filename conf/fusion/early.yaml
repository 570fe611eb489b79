# Dense layers on the front ends' windows. It has the settings of middle.yaml.
defaults:
  - middle
  - _self_

_target_: fl_aver.training.learned_fusion.Early
