"""A corpus many times the size of RAVDESS. Its clips are distinct to fl-aver, but no good for measuring accuracy."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np


def enlarge(ravdess: Path, folder: Path, times: int) -> None:
    """Writes SPEAKER/EMOTION/FILE. Each copy of an actor becomes a speaker, and earlier copies sort first."""
    takes = [(path, copy) for copy in range(times) for path in sorted(ravdess.rglob("*.mp4"))]
    with ProcessPoolExecutor() as pool:
        list(pool.map(_write, *zip(*takes, strict=True), [folder] * len(takes), range(len(takes)), chunksize=60))


def _write(source: Path, copy: int, folder: Path, seed: int) -> None:
    """The pictures are copied as they are, and the sound gets faint noise of its own."""
    _, _, emotion, *_, actor = source.stem.split("-")
    target = folder / f"{copy}-{actor}" / f"emotion-{emotion}" / source.name
    target.parent.mkdir(parents=True, exist_ok=True)
    with av.open(source) as original, av.open(target, "w") as changed:
        pictures, sound = original.streams.video[0], original.streams.audio[0]
        video = changed.add_stream_from_template(pictures)
        audio = changed.add_stream("flac", rate=sound.cctx.rate, layout=sound.cctx.layout)
        random = np.random.default_rng(seed)
        for packet in original.demux(pictures, sound):
            if packet.stream is sound:
                for frame in packet.decode():
                    samples = frame.to_ndarray()
                    noisy = samples ^ random.integers(0, 4, samples.shape, samples.dtype)
                    new = av.AudioFrame.from_ndarray(noisy, frame.format.name, frame.layout.name)
                    new.rate, new.pts, new.time_base = frame.rate, frame.pts, frame.time_base
                    changed.mux(audio.encode(new))
            elif packet.dts is not None:
                packet.stream = video
                changed.mux(packet)
        changed.mux(audio.encode())
