# @package _global_
# The AVER paper's set-up: six emotions, three clients, one take in five for testing, and a private video head.
defaults:
  - override /split: auto
  - override /audio: cnn
  - override /video: mobilenet

dataset:
  emotions: [anger, disgust, fear, happiness, sadness, surprise]
split:
  validation: 0
federation:
  clients: 3
  rounds: 60
