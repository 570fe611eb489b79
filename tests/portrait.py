"""A real face for tests: the public-domain portrait that Matplotlib ships as sample data."""

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image

# The tip of the nose, near enough.
NOSE = (265, 220)


def portrait(turned=0, scale=1.0):
    """Turned clockwise about the nose by so many degrees."""
    with Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)) as image:
        size = round(image.width * scale), round(image.height * scale)
        return np.array(image.rotate(-turned, center=NOSE).resize(size))
