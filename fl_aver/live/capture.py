"""The last seconds of a source, as the page sends them. The page keeps them, and the server keeps nothing."""

import io
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from PIL import Image
from pydantic import Base64Bytes, BaseModel, Field, model_validator

from fl_aver.errors import UserError
from fl_aver.features.media import BufferedRecording
from fl_aver.live.limits import LARGEST_SIDE, LONGEST_SECONDS, TICK_SECONDS

_LIMIT_SECONDS = LONGEST_SECONDS + 1
_MOST_TICKS = round(_LIMIT_SECONDS / TICK_SECONDS)
_SMALLEST_SIDE = 16


class Still(BaseModel):
    time: Annotated[float, Field(ge=0, le=_LIMIT_SECONDS)]
    jpeg: Base64Bytes
    # False where an earlier reading found no face in it.
    has_face: bool = False

    def rgb(self) -> np.ndarray:
        try:
            with Image.open(io.BytesIO(self.jpeg), formats=["JPEG"]) as image:
                if not _SMALLEST_SIDE <= min(image.size) <= max(image.size) <= LARGEST_SIDE:
                    raise UserError(f"A picture's sides must have {_SMALLEST_SIDE} to {LARGEST_SIDE} pixels.")
                return np.asarray(image.convert("RGB"))
        except (OSError, Image.DecompressionBombError) as error:
            raise UserError("A picture is not a readable JPEG.") from error


class Capture(BaseModel):
    rate: Annotated[int, Field(ge=8_000, le=384_000)]
    # Blocks of mono, little-endian 16-bit samples.
    sound: Annotated[list[Base64Bytes], Field(max_length=_MOST_TICKS)] = []
    # Timed from the start of the sound.
    pictures: Annotated[list[Still], Field(max_length=_MOST_TICKS)] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        size = sum(map(len, self.sound))
        if size % 2 or size / 2 > _LIMIT_SECONDS * self.rate:
            raise ValueError(f"the sound must be 16-bit samples, of {_LIMIT_SECONDS} seconds at most")
        if any(later.time - earlier.time < TICK_SECONDS / 2 for earlier, later in pairwise(self.pictures)):
            raise ValueError("the pictures must be in time order, one to a tick")
        return self

    def recording(self) -> BufferedRecording:
        return BufferedRecording(self.samples(), self.rate, [(still.time, still.rgb()) for still in self.pictures])

    def samples(self) -> np.ndarray | None:
        joined = b"".join(self.sound)
        return np.frombuffer(joined, "<i2") / np.float32(32768) if joined else None
