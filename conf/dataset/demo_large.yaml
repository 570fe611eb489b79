# The demo corpus with enough speakers for seven clients.
defaults:
  - demo

speaker_count: 10
