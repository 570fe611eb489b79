"""Encodes sound and pictures into one media file."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import cast

import av
import numpy as np
from av.container import OutputContainer

from fl_aver.files import replacing

TICK = Fraction(1, 90_000)
_FORMATS = {"mkv": "matroska", "m4a": "ipod"}


def write_clip(
    path: Path,
    samples: np.ndarray | None = None,
    rate: int = 16_000,
    pictures: Sequence[tuple[float, np.ndarray]] = (),
    *,
    sound_codec: str = "flac",
    picture_codec: str = "libx264",
    options: Mapping[str, str] | None = None,
) -> Path:
    """Writes floats (mono, or a row per channel) and timed RGB pictures, in the format that the suffix names.

    The same input gives the same bytes. Pictures are scaled to the first one's size, rounded down to even numbers.
    """
    suffix = path.suffix.lower().removeprefix(".")
    settings = {"fflags": "+bitexact", **(options or {})}
    with (
        replacing(path) as scratch,
        scratch.open("w+b") as file,
        av.open(file, "w", format=_FORMATS.get(suffix, suffix), container_options=settings) as output,
    ):
        packets = _picture_packets(output, pictures, picture_codec) if pictures else []
        if samples is not None:
            packets += _sound_packets(output, samples, rate, sound_codec)
        output.mux(packets)
    return path


def _sound_packets(output: OutputContainer, samples: np.ndarray, rate: int, codec: str) -> list[av.Packet]:
    channels = np.array(samples, np.float32, ndmin=2, order="C")
    layout = f"{len(channels)}c"
    track = cast(av.AudioStream, output.add_stream(codec, rate, layout=layout))
    frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), 0
    return [*track.encode(frame), *track.encode(None)]


def _picture_packets(
    output: OutputContainer, pictures: Sequence[tuple[float, np.ndarray]], codec: str
) -> list[av.Packet]:
    step = median([later[0] - earlier[0] for earlier, later in pairwise(pictures)] or [0.04])
    track = cast(av.VideoStream, output.add_stream(codec, Fraction(1 / step).limit_denominator(1001)))
    track.cctx.height, track.cctx.width = (side // 2 * 2 for side in pictures[0][1].shape[:2])
    track.cctx.thread_count = 1
    if codec == "libx264":
        track.cctx.time_base = TICK
        # With AVX-512, libx264 otherwise writes other bytes each time.
        track.cctx.options = {"preset": "veryfast", "crf": "18", "x264-params": "cpu-independent=1"}
    packets = []
    for time, picture in pictures:
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
        frame.time_base, frame.pts = TICK, round(time / TICK)
        packets += track.encode(frame)
    return [*packets, *track.encode(None)]
