"""Carries Flower messages between machines: membership, the SuperLink, its Grid, and the SuperNode."""
