# @package _global_
# The features of `best` with heads trained in rounds, so that strategies and personalisation have something to act on.
defaults:
  - best

audio:
  solver: descent
video:
  solver: descent
federation:
  rounds: 20
