"""Federated audio-visual emotion recognition."""

import time

# A module whose file is newer than this may differ from the code that is running.
IMPORTED_AT = time.time()
