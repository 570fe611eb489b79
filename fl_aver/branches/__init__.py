"""One file per branch. They import PyTorch late, so that checking a config and running an export need none."""
