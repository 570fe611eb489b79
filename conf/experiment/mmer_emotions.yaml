# @package _global_
# How do accuracy and training time change with the number of emotions?
defaults:
  - mmer

hydra:
  sweeper:
    params:
      dataset.emotions: "[happiness,sadness],[anger,happiness,sadness,surprise],[anger,fear,happiness,neutral,sadness,surprise],null"
