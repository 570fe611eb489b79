# @package _global_
# The recipe for real use: small frozen encoders and closed-form heads, scored on speakers whom no client has heard.
defaults:
  - override /split: speaker_independent
  - override /audio: whisper
  - override /video: face

split:
  validation: 0  # nothing is chosen during a run
fusion:
  rule: product
