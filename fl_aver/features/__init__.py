"""Decoding, front ends and the feature cache."""

import os

# The hub's client reads this as it loads. Otherwise a download also asks for a list of tools, and names those in use.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Otherwise transformers swaps a model's layers for kernels, which it downloads from the hub and runs.
os.environ["USE_HUB_KERNELS"] = "NO"
