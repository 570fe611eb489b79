# Late, middle and early fusion side by side. Middle fusion decides.
defaults:
  - middle
  - _self_

beside: [early]
