"""Decoding, front ends and the feature cache."""
