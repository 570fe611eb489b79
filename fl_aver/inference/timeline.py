"""Predicts for the stretches or the spans of a long recording, several at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from fl_aver.corpus.utterance import NO_SPEAKER, Span, Utterance
from fl_aver.features.front_end import BrokenMedia, Recording
from fl_aver.features.media import BufferedRecording, FileRecording, beside_stretches, stretches
from fl_aver.features.parallel import in_order
from fl_aver.inference.predictor import Prediction, Predictor, Probabilities

# Gives spans with their recordings, of which it reads the given modalities ahead.
Takes = Callable[[Collection[str]], Iterable[tuple[Utterance, Recording]]]


@dataclass(frozen=True)
class Moment:
    start: float
    end: float
    prediction: Prediction
    speaker: str | None = None
    # Why a span that the user gave cannot be read. Its prediction is then empty.
    error: str | None = None

    def as_json(self) -> dict[str, Any]:
        outcome = {"error": self.error} if self.error else self.prediction.as_json()
        return {**place_as_json(Span(self.start, self.end), self.speaker), **outcome}


def span_moments(predictor: Predictor, takes: Takes, jobs: int) -> Iterator[tuple[Utterance, Moment]]:
    def moment(cut: tuple[Utterance, Recording]) -> tuple[Utterance, Moment]:
        take, recording = cut
        start, end = take.span or (0, 0)
        try:
            return take, Moment(start, end, predictor.predict(recording), speaker_of(take))
        except BrokenMedia as damage:
            return take, Moment(start, end, Prediction({}, {}, {}), speaker_of(take), str(damage))

    # A text branch hears the sound, to recognise its words.
    read = {"audio" if modality == "text" else modality for modality in predictor.modalities}
    return in_order(moment, takes(read), jobs)


def stretch_moments(
    predictor: Predictor, path: Path, seconds: float, jobs: int
) -> Iterator[tuple[BufferedRecording, Moment]]:
    def moment(stretch: tuple[float, float, BufferedRecording]) -> tuple[BufferedRecording, Moment]:
        start, end, part = stretch
        return part, Moment(start, end, predictor.predict(part))

    return in_order(moment, stretches(path, seconds, "video" not in predictor.modalities, jobs), jobs)


def whole_and_stretches(
    predictor: Predictor, path: Path, text: str | None, seconds: float, jobs: int
) -> tuple[Prediction, tuple[Moment, ...]]:
    """The prediction for the whole file, and its timeline. Both read the pictures of one decoding."""
    moments = []

    def parts() -> Iterator[BufferedRecording]:
        for part, moment in stretch_moments(predictor, path, seconds, jobs):
            moments.append(moment)
            yield part

    walk, whole = parts(), FileRecording(path, (path,), text, threads=jobs)
    prediction = predictor.predict(beside_stretches(whole, walk, seconds))
    for _ in walk:
        pass
    return prediction, tuple(moments)


def overall(moments: Iterable[Moment]) -> Prediction:
    """The fused probabilities, and each modality's, averaged over the moments in which there was a signal."""
    parts = [moment.prediction for moment in moments]
    heard = dict.fromkeys(name for part in parts for name in part.branches)
    return Prediction(
        _mean([part.probabilities for part in parts if part.probabilities]),
        {name: _mean([part.branches[name] for part in parts if name in part.branches]) for name in heard},
        {name: reason for part in parts for name, reason in part.no_signal.items() if name not in heard},
        max(filter(None, (part.several_faces for part in parts)), key=lambda faces: faces.count, default=None),
        tuple(name for name in heard if fmean(name in p.unfamiliar for p in parts if name in p.branches) > 0.5),
    )


def speaker_of(take: Utterance) -> str | None:
    return None if take.speaker == NO_SPEAKER else take.speaker


def place_as_json(span: Span | None, speaker: str | None) -> dict[str, Any]:
    times = {"start": round(span.start, 3), "end": round(span.end, 3)} if span else {}
    return {**times, **({"speaker": speaker} if speaker else {})}


def _mean(rows: list[Probabilities]) -> Probabilities:
    return {emotion: fmean(row[emotion] for row in rows) for emotion in rows[0]} if rows else {}
