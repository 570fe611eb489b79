defaults:
  - face
  - _self_

solver: descent
