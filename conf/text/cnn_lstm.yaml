# MMER's convolutions and LSTM on hashed words.
_target_: fl_aver.branches.cnn_lstm.CnnLstm
recogniser: openai/whisper-base  # transcribes recordings that have no text, on this machine; null for never
language: en  # the language that the recogniser listens for
lr: 2e-3
batch_size: 128
optimizer: nadam
weight_decay: 0.05
