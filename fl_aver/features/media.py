"""The recordings that front ends read: a take in files, samples in memory, and the stretches of a long file."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise, repeat, zip_longest
from pathlib import Path
from typing import Self

import numpy as np
from av.video.reformatter import VideoReformatter

from fl_aver.corpus.utterance import Span, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.features.container import RECORDING, TAKE, Media, TooLong, duration, opened
from fl_aver.features.decoding import Chunk, chosen_frames, joined, sound_chunks
from fl_aver.features.front_end import SECONDS_PER_FRAME, BrokenMedia, NoSignal
from fl_aver.features.signals import Picture, audible, mono, resampled, slot_of, spaced, upright_rgb
from fl_aver.features.spans import Frames, Sound, affordable_step, frames_in, intact, sound_in

# The decoded pictures that one stretch may hold. Past this, it keeps fewer a second.
STRETCH_BYTES = 100e6


@dataclass(frozen=True)
class FileRecording:
    """Whole files, or a span of them. One file may be given as both `audio` and `video`, whatever tracks it has."""

    audio: Path | None = None
    # One clip, or several still pictures in time order.
    video: tuple[Path, ...] = ()
    transcript: str | None = None
    # For many spans of one file, `recordings_of` is far quicker.
    span: Span | None = None
    # Those that decode a whole file's pictures.
    threads: int = field(default=1, kw_only=True)

    @classmethod
    def of(cls, utterance: Utterance) -> Self:
        return cls(utterance.audio, utterance.video, utterance.text, utterance.span)

    def sound(self, rate: int) -> np.ndarray:
        if self.audio is None:
            raise NoSignal("no sound")
        samples, source = self._samples(self.audio)
        return resampled(audible(samples), source, rate)

    def frames(self, every: float, size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        return _shown(self._pictures(every), size)

    def text(self) -> str:
        return _spoken(self.transcript)

    def _samples(self, path: Path) -> Sound:
        return intact(next(sound_in(path, [self.span]))) if self.span else joined(sound_chunks(path, TAKE))

    def _pictures(self, every: float) -> Iterator[tuple[float, Picture]]:
        for path in self.video:
            if self.span:
                yield from intact(next(frames_in(path, [self.span], every)))
            else:
                with opened(path, TAKE) as media:
                    yield from chosen_frames(media, every, self.threads)


@dataclass(frozen=True, eq=False)
class _ReadAhead(FileRecording):
    """A span that was cut in one walk with the others of its file. Whatever else is asked for is read anew."""

    heard: Sound | BrokenMedia | None = None
    seen: Frames | BrokenMedia | None = None

    def _samples(self, path: Path) -> Sound:
        if self.heard is None:
            return super()._samples(path)
        samples, rate = intact(self.heard)
        return samples.copy(), rate

    def _pictures(self, every: float) -> Iterator[tuple[float, Picture]]:
        if self.seen is None or not _divides(SECONDS_PER_FRAME, every):
            return super()._pictures(every)
        return spaced(intact(self.seen), every)


def recordings_of(
    utterances: Iterable[Utterance], modalities: Collection[str] = ("audio", "video"), threads: int = 1
) -> Iterator[tuple[Utterance, FileRecording]]:
    """Each utterance with its recording. A file's spans come together and in time order, from one walk through it."""
    spans = []
    for utterance in utterances:
        if utterance.span:
            spans.append(utterance)
        else:
            yield utterance, FileRecording.of(utterance)
    for (audio, video), takes in grouped(spans, lambda u: (u.audio, u.video)).items():
        takes.sort(key=lambda u: u.span or ())
        times = [u.span for u in takes if u.span]
        sounds = sound_in(audio, times) if audio and "audio" in modalities else repeat(None)
        sights = (
            frames_in(video[0], times, SECONDS_PER_FRAME, threads) if video and "video" in modalities else repeat(None)
        )
        for take, heard, seen in zip(takes, sounds, sights, strict=False):
            yield take, _ReadAhead(audio, video, take.text, take.span, heard, seen)


@dataclass(frozen=True, eq=False)
class BufferedRecording:
    """Sound and pictures in memory."""

    # Floats from -1 to 1: mono, or one row per channel.
    samples: np.ndarray | None = None
    rate: int = 16_000
    # Seconds from any origin, in order, each with an RGB uint8 array or a decoded frame.
    pictures: Sequence[tuple[float, Picture]] = ()
    transcript: str | None = None

    def sound(self, rate: int) -> np.ndarray:
        if self.samples is None:
            raise NoSignal("no sound")
        return resampled(audible(mono(np.array(self.samples, np.float32, ndmin=2))), self.rate, rate)

    def frames(self, every: float, size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        return _shown(spaced(self.pictures, every), size)

    def text(self) -> str:
        return _spoken(self.transcript)


def stretches(
    path: Path, seconds: float, sound_only: bool = False, threads: int = 1
) -> Iterator[tuple[float, float, BufferedRecording]]:
    """Walks a file once, and yields each stretch with its start and end.

    A remainder of less than half a stretch joins the one before it. A file that is cut short may raise
    `BrokenMedia` only after its last stretch, so treat the stretches as provisional until the walk has ended.
    """
    if not 0.1 <= seconds <= TAKE.seconds:
        raise UserError(f"A stretch must last from 0.1 to {TAKE.seconds} seconds, not {seconds}.")
    with opened(path, RECORDING) as seen:
        sounds = _grouped(_split(sound_chunks(path, RECORDING), seconds), seconds)
        frames = () if sound_only else chosen_frames(seen, _kept_step(seen, seconds), threads)
        sights = _grouped(((slot_of(time, seconds), (time, frame)) for time, frame in frames), seconds)
        parts = ((sound or [], sight or []) for sound, sight in zip_longest(sounds, sights))
        after_last: tuple[list[Chunk], Frames] = ([], [])
        start, (chunks, pictures) = 0.0, next(parts)
        for index, ((next_chunks, next_pictures), following) in enumerate(pairwise(chain(parts, [after_last])), 1):
            edge = float(index * seconds)
            if following is not after_last or _end(next_chunks, next_pictures) >= edge + seconds / 2:
                yield start, edge, _buffered(chunks, pictures)
                start, chunks, pictures = edge, [], []
            chunks, pictures = chunks + next_chunks, pictures + next_pictures
        end = _end(chunks, pictures)
        # Pictures that were not decoded may outlast the sound.
        rest = duration(path) - end if sound_only else 0
        if end or rest < seconds / 2:
            yield start, end, _buffered(chunks, pictures)
        if rest >= seconds / 2:
            yield end, end + rest, _buffered([], [])


def beside_stretches(whole: FileRecording, walk: Iterator[BufferedRecording], seconds: float) -> FileRecording:
    """`whole`, which takes its pictures from the `walk` through its stretches, as far as that has the right ones."""
    return _BesideStretches(whole.audio, whole.video, whole.transcript, None, [walk], seconds, threads=whole.threads)


@dataclass(frozen=True, eq=False)
class _BesideStretches(FileRecording):
    # A walk serves once.
    unused: list[Iterator[BufferedRecording]] = field(default_factory=list)
    seconds: float = 0

    def _pictures(self, every: float) -> Iterator[tuple[float, Picture]]:
        with opened(self.video[0], TAKE) as media:
            step = _kept_step(media, self.seconds)
        if not (self.unused and _divides(step, every)):
            return super()._pictures(every)
        return spaced((timed for part in self.unused.pop() for timed in part.pictures), every)


def _kept_step(media: Media, seconds: float) -> float:
    """The shortest step divides 0.32 s, so the usual choice of frames is among those kept."""
    return affordable_step(media.picture_track(), seconds, 0.08, STRETCH_BYTES)


def _divides(step: float, every: float) -> bool:
    return abs(math.remainder(every, step)) < 1e-9


def _split(chunks: Iterator[Chunk], seconds: float) -> Iterator[tuple[int, Chunk]]:
    """Cuts the chunks at the edges of the stretches, and gives each piece its stretch's number."""
    for time, rate, samples in chunks:
        while samples.shape[1]:
            index = math.floor((time + 0.75 / rate) / seconds)
            room = max(1, round(((index + 1) * seconds - time) * rate))
            yield index, Chunk(time, rate, samples[:, :room])
            time, samples = time + room / rate, samples[:, room:]


def _grouped[T](numbered: Iterator[tuple[int, T]], seconds: float) -> Iterator[list[T]]:
    """One list for each stretch from the first on, empty where the track has a gap."""
    current = 0
    items: list[T] = []
    for index, item in numbered:
        if index * seconds > RECORDING.seconds:
            raise TooLong(RECORDING)
        while current < index:
            yield items
            current, items = current + 1, []
        items.append(item)
    yield items


def _end(chunks: list[Chunk], pictures: Frames) -> float:
    shown = [time + float((frame.duration or 0) * (frame.time_base or 0)) for time, (frame, _) in pictures[-1:]]
    return max([0.0, *shown, *(chunk.end for chunk in chunks[-1:])])


def _buffered(chunks: list[Chunk], pictures: Frames) -> BufferedRecording:
    return BufferedRecording(*joined(chunks), pictures)


def _shown(pictures: Iterator[tuple[float, Picture]], size: tuple[int, int] | None) -> Iterator[np.ndarray]:
    picture, converter = None, VideoReformatter()
    for _, picture in pictures:
        yield upright_rgb(picture, size, converter)
    if picture is None:
        raise NoSignal("no picture")


def _spoken(transcript: str | None) -> str:
    if not transcript or transcript.isspace():
        raise NoSignal("no text")
    return transcript
