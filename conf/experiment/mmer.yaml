# @package _global_
# The MMER paper's set-up: faces, speech and text, six emotions, 70% for training, and the three fusions side by side.
defaults:
  - override /split: speaker_dependent
  - override /audio: mel_cnn
  - override /video: fer_lstm
  - override /text: cnn_lstm
  - override /fusion: all

dataset:
  emotions: [anger, fear, happiness, neutral, sadness, surprise]
split:
  test: 0.3
video:
  mode: federated
federation:
  rounds: 40
stopping:
  rule: validation_loss
  patience: 10
  plateau_patience: 3
embeddings: true
