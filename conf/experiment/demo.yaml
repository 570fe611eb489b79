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
  mode: federated  # with the paper's private video heads, the gain on so few clips is lost in the noise
