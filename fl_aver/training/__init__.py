"""What a client does: the one training loop, voting and late fusion."""
