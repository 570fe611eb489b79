"""A study across real sites: what the coordinator asks, and what a site agrees to do."""
