"""How a server turns its clients' updates into the next model."""
