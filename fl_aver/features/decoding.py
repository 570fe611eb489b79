"""Turns a file's packets into timed sound and pictures."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from fl_aver.features.container import MAX_CHANNELS, SAMPLE_RATES, Limit, Media, TooLong, opened
from fl_aver.features.front_end import BrokenMedia
from fl_aver.features.signals import SILENT_SWING, Decoded, mono, resampled
from fl_aver.features.thinning import Slots, ThinningDecoder

# A longer jump in a sound track's timestamps is a dropout; a shorter one is rounding or jitter.
DROPOUT = 0.2
# A track 30 dB below the loudest is an unused input.
UNUSED_SWING = 0.03
# The samples, over all channels, that are mixed down at once. The longest take fits in stereo at 48 kHz.
BLOCK_SAMPLES = 12_000_000


class Chunk(NamedTuple):
    time: float
    rate: int
    # One row per channel, in the decoder's own sample type.
    samples: np.ndarray

    @property
    def end(self) -> float:
        return self.time + self.samples.shape[1] / self.rate


def sound_chunks(path: Path, limit: Limit, wanted: Callable[[float], bool] | None = None) -> Iterator[Chunk]:
    """The sound of the track that is in use. `wanted` is asked with each chunk's end."""
    with opened(path, limit) as media:
        tracks = media.sound_tracks()
        if tracks:
            yield from _chunks(media, tracks[_track_in_use(path, limit) if len(tracks) > 1 else 0], wanted)


def _track_in_use(path: Path, limit: Limit) -> int:
    """The first in the order of preference that is not an unused input, by the first minute that has sound."""
    with opened(path, limit) as media:
        tracks = {track.index: track for track in media.sound_tracks()}
        swings = dict.fromkeys(tracks, 0.0)
        heard = 0.0
        for packet in media.packets(*tracks.values()):
            for frame in _sound_frames(tracks[packet.stream_index], packet, media.format):
                swing = float(np.ptp(_floats(frame.to_ndarray())))
                swings[packet.stream_index] = max(swings[packet.stream_index], swing)
                heard += frame.samples / frame.sample_rate * (swing > SILENT_SWING)
            if heard > 60 * len(tracks):
                break
    return next(place for place, swing in enumerate(swings.values()) if swing >= UNUSED_SWING * max(swings.values()))


def _chunks(media: Media, track: av.AudioStream, wanted: Callable[[float], bool] | None) -> Iterator[Chunk]:
    start, clock, format = media.start, 0.0, media.format
    for packet in chain(media.packets(track), [None]):
        for frame in _sound_frames(track, packet, format):
            channels, rate = frame.layout.nb_channels, frame.sample_rate
            if channels > MAX_CHANNELS or rate not in SAMPLE_RATES:
                raise BrokenMedia(
                    f"its sound has {channels} channels at {rate} Hz; the limits are {MAX_CHANNELS} channels"
                    f" and {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz"
                )
            if frame.time is not None and frame.time - start > clock + DROPOUT:
                clock = frame.time - start
            if wanted is None or wanted(clock + frame.samples / rate):
                samples = frame.to_ndarray()
                yield Chunk(clock, rate, samples if frame.format.is_planar else samples.reshape(-1, channels).T)
            clock += frame.samples / rate
            if clock > media.limit.seconds + 1:
                raise TooLong(media.limit)


def _sound_frames(track: av.AudioStream, packet: av.Packet | None, format: str) -> list[av.AudioFrame]:
    try:
        return track.decode(packet)
    except av.InvalidDataError:
        # Tags at the end of an MP3, or between two that were joined, reach the decoder as packets.
        if format == "mp3" and packet and any(tag in bytes(packet) for tag in (b"TAG", b"ID3", b"LYRICS")):
            return []
        # So does the byte that pads a WAV of odd length, as those in GSM's blocks of 65 bytes are.
        if format == "wav" and packet and packet.size == 1:
            return []
        raise


def joined(chunks: Iterable[Chunk]) -> tuple[np.ndarray, int]:
    """Mono float32 samples and their rate, which is the first chunk's if it changes on the way."""
    parts, first_rate = [], 0
    for rate, block in _blocks(chunks):
        first_rate = first_rate or rate
        channels = _floats(np.concatenate(block, axis=1))
        parts.append(resampled(mono(channels), rate, first_rate))
    return np.concatenate(parts) if parts else np.zeros(0, np.float32), first_rate


def _blocks(chunks: Iterable[Chunk]) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Runs of samples that have one rate, layout and type, each with its rate."""
    for (rate, *_), run in groupby(chunks, lambda chunk: (chunk.rate, len(chunk.samples), chunk.samples.dtype)):
        block: list[np.ndarray] = []
        size = 0
        for chunk in run:
            if size >= BLOCK_SAMPLES:
                yield rate, block
                block, size = [], 0
            block.append(chunk.samples)
            size += chunk.samples.size
        yield rate, block


def _floats(samples: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        floats = samples.astype(np.float32, order="C")
    if samples.dtype.kind == "f":
        return floats
    floats /= 2.0 ** (8 * samples.itemsize - 1)
    return floats - 1 if samples.dtype.kind == "u" else floats


def chosen_frames(media: Media, every: float, threads: int = 1) -> Iterator[tuple[float, Decoded]]:
    slots = Slots(every)
    return ((time, frame) for time, frame in timed_frames(media, slots.may_choose, threads) if slots.chooses(time))


def timed_frames(media: Media, wanted: Callable[[float], bool], threads: int = 1) -> Iterator[tuple[float, Decoded]]:
    """The decoded frames, less some whose times are not `wanted`."""
    track = media.picture_track(threads)
    if track is None:
        return
    start, tick = media.start, float(track.time_base or 0)
    step = 1 / float(track.guessed_rate or 25)
    pixel_shape = _pixel_shape(media, track)
    can_skip = track.cctx.name == "h264" and media.format in ("flv", "matroska", "mov")
    decoder = ThinningDecoder(track)
    time = -step
    for packet in chain(media.packets(track), [None]):
        needed = True
        if can_skip and packet and packet.pts is not None and time >= 0 and not packet.is_discard:
            needed = wanted(packet.pts * tick - start)
        for frame in decoder.decode(packet, needed):
            # The two fields of an interlaced frame may come in a packet each.
            can_skip = can_skip and not frame.interlaced_frame
            # AVI stores no time of showing, and the one that FFmpeg makes up is out of order around B-frames.
            stamp = frame.dts if media.format == "avi" else frame.pts
            time = time + step if stamp is None else stamp * tick - start
            yield time, Decoded(frame, pixel_shape)


def _pixel_shape(media: Media, track: av.VideoStream) -> float:
    """Viewers ignore what a still picture states, and no camera goes beyond these bounds."""
    stated = float(track.sample_aspect_ratio or 1)
    return stated if 1 / 3 <= stated <= 3 and not media.is_still else 1.0
