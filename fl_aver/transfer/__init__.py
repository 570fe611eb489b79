"""A saved model at a new lab: score it on the lab's recordings, and fit it to them."""
