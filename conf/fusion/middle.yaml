# Dense layers on the trained networks' last hidden layers. Late fusion is reported beside it.
defaults:
  - late
  - _self_

_target_: fl_aver.training.learned_fusion.Middle
beside: []  # other fusions to train and report: middle, early
middle_width: 512  # features for each modality; more are folded into these
early_width: 2048
hidden: 128
modality_dropout: 0.3  # the chance that training hides a modality
lr: 1e-3
batch_size: 32
optimizer: nadam
weight_decay: 0.01
