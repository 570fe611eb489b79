"""The only package that imports Flower."""

import os

# Flower reads these when it is first imported, and child processes inherit them.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
