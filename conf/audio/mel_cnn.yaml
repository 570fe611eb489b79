# MMER's small CNN on 64x64 log-mel segments.
_target_: fl_aver.branches.mel_cnn.MelCnn
lr: 2e-3
batch_size: 32
optimizer: nadam
weight_decay: 0.05
