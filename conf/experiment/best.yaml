# @package _global_
# The recipe for real use: small frozen encoders and closed-form heads, scored on speakers whom no client has heard.
defaults:
  - override /split: auto_independent
  - override /audio: whisper
  - override /video: face

split:
  validation: 0  # nothing is chosen during a run
fusion:
  rule: product
refit: ${unset:privacy.epsilon}  # under differential privacy it would spend more budget
