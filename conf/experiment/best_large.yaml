# @package _global_
# `best` with a larger encoder for the sound. docs/encoders.md says how it was chosen.
defaults:
  - best
  - override /audio: whisper_small
