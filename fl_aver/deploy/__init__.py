"""A study across real sites: what the coordinator asks, and what a site agrees to do."""

import fl_aver.federation  # noqa: F401  It switches Flower's telemetry off, which must come before Flower is imported.
