"""Simulated clients: in the threads and child processes of this machine, or as Ray tasks."""
