"""Requests as the page makes them."""

import base64
import io

import numpy as np
from PIL import Image

from tests.clips import tone

RATE = 16_000


def voice(hertz=220):
    return tone(1.2, hertz) * np.hanning(round(1.2 * RATE))


def still(picture, time=0.0, has_face=False, kind="JPEG"):
    file = io.BytesIO()
    Image.fromarray(picture).save(file, kind, quality=90)
    return {"time": time, "jpeg": base64.b64encode(file.getvalue()).decode(), "has_face": has_face}


def capture(samples=(), pictures=(), **more):
    pcm = (np.asarray(samples) * 32767).round().astype("<i2")
    sound = [base64.b64encode(block.tobytes()).decode() for block in np.array_split(pcm, 4) if block.size]
    return {"rate": RATE, "sound": sound, "pictures": list(pictures), **more}
