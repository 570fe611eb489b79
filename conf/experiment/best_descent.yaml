# @package _global_
# The features of `best` with heads trained in rounds, so that strategies and personalisation have something to act on.
defaults:
  - best
  - override /audio: whisper_descent
  - override /video: face_descent

federation:
  rounds: 20
refit: false
