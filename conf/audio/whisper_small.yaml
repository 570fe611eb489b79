# The head of audio=whisper on layers 4 to 7 of Whisper small, 49 M parameters.
defaults:
  - whisper
  - _self_

size: small
layers: 7
pooled_layers: 4
copies: 0  # 2, as in audio=whisper, suits noisy rooms and takes three times as long
