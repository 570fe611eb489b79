# @package _global_
# How well does a model trained on one corpus do on another? Give dataset.train.root and dataset.test.root.
defaults:
  - best
  - override /dataset: cross
  - override /split: official
