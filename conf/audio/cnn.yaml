# AVER's convolutional network on one-second spectrograms.
_target_: fl_aver.branches.audio_cnn.AudioCnn
lr: 3e-4
batch_size: 32
optimizer: adam  # adam, adamw, nadam or sgd
weight_decay: 0.0
precision: auto  # trains in bfloat16 where the hardware offers it; or float32
