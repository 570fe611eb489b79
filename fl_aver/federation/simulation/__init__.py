"""Simulated clients: in this process, or as Ray tasks."""
