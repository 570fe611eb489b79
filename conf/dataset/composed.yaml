# Joins a voice, a face and a text that share a label. Give at least two of audio.root, video.root and text.root.
# Choose another corpus for a part as in dataset@dataset.video=ravdess.
defaults:
  - /dataset@audio: ravdess
  - /dataset@video: ckplus
  - /dataset@text: goemotions
  - _self_

_target_: fl_aver.corpus.composed.Composed
root: null  # not used: each part has its own
emotions: null
labels: null
speakers: null  # not used: each part has its own
