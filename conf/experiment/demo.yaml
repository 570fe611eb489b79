# @package _global_
# The first run, which is what `simulate` does when it is given no setting: the AVER system on the synthetic corpus.
# Each of eight clients has one speaker and too few clips to do well alone. All are tested on the 16 other speakers.
defaults:
  - override /split: speaker_independent

dataset:
  speaker_count: 24
  takes: 1
split:
  test: 0.67
  validation: 0
federation:
  clients: 8
  rounds: 28
video:
  lr: 2e-5  # on six clips the usual rate makes the head so sure of itself that it drowns the audio in the fusion
