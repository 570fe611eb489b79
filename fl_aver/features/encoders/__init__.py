"""Frozen networks that belong to front ends. These modules import PyTorch; the front ends themselves do not."""
