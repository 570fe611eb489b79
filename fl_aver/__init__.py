"""Federated audio-visual emotion recognition."""
