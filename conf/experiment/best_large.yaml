# @package _global_
# `best` with a larger ear: layers 4 to 7 of Whisper small, 49 M parameters. docs/encoders.md says how it was chosen.
defaults:
  - best
  - _self_

audio:
  size: small
  layers: 7
  pooled_layers: 4
  copies: 0  # 2, as in best, suits noisy rooms and takes three times as long
