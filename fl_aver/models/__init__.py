"""Plain PyTorch modules."""
