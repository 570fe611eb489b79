defaults:
  - whisper
  - _self_

solver: descent
