"""A study as a Flower App, for `flwr run`."""
