"""The run folder, and the scores and gains that are computed from it."""
