# @package _global_
# Does a client do better on its own speakers with a model of its own?
defaults:
  - best
  - override /split: speaker_dependent

audio:
  solver: descent
video:
  solver: descent
federation:
  rounds: 20
hydra:
  sweeper:
    params:
      personalisation.private: "[],[head],[normalisation]"
      personalisation.finetune_epochs: 0,3
