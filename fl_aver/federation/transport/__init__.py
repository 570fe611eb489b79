"""Carries Flower messages between a coordinator and its sites, over HTTPS. It knows nothing of studies."""
