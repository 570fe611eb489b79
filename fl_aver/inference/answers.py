"""Predicts for files and folders, with a timeline for each long recording."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from fl_aver.corpus.defects import defect, unreadable
from fl_aver.corpus.tree import PICTURES, RECORDINGS, TABLES, scan, suffix
from fl_aver.corpus.utterance import NO_SPEAKER, Skipped, Span, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.features.container import TAKE
from fl_aver.features.front_end import BrokenMedia, Recording
from fl_aver.features.media import FileRecording, duration, recordings_of, stretches
from fl_aver.features.remembering import Remembering
from fl_aver.inference.predictor import Prediction, Predictor, Probabilities

# In seconds: a recording longer than the first gets a timeline, in stretches about as long as a corpus's takes.
LONG, STRETCH = 15.0, 3.0
_TEXT = ".txt"
_LONGEST_TEXT_BYTES = 100_000

# Gives the spans of a file with their recordings, of which it reads the given modalities ahead.
Cut = Callable[[Path, Collection[str]], Iterable[tuple[Utterance, Recording]]]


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
        return {**_place(Span(self.start, self.end), self.speaker), **outcome}


@dataclass(frozen=True)
class Answer:
    """It has a prediction or an error."""

    path: Path
    prediction: Prediction | None = None
    timeline: tuple[Moment, ...] = ()
    error: str | None = None
    # Whether the timeline is of turns or given spans, and so may rightly be empty.
    is_cut: bool = False
    # What a manifest's row says.
    span: Span | None = None
    speaker: str | None = None

    @property
    def errors(self) -> list[str]:
        own = [self.error] if self.error else []
        return own + [f"at {moment.start:.3f} s: {moment.error}" for moment in self.timeline if moment.error]

    def as_json(self) -> dict[str, Any]:
        place = {"path": str(self.path), **_place(self.span, self.speaker)}
        if self.prediction is None:
            return {**place, "error": self.error}
        moments = [moment.as_json() for moment in self.timeline]
        return {**place, **self.prediction.as_json(), **({"timeline": moments} if moments or self.is_cut else {})}


def predict_files(
    predictor: Predictor,
    paths: Iterable[Path | str] | Path | str,
    every: float | None = None,
    text: str | None = None,
    cut: Cut | None = None,
) -> Iterator[Answer]:
    """One answer for each file, each media file under a folder and each take of a manifest. A bad one stops no other.

    `every` asks for a timeline in stretches of that many seconds, and `cut` for one in the spans that it gives, as
    `turns.turn_takes` and `given_spans.spans_from` do. `text` is what is said in the files.
    """
    # Beside recordings, a text file is more likely a note than something to judge.
    wanted = {_TEXT} if predictor.modalities == ("text",) else set()
    wanted |= RECORDINGS | PICTURES
    answer = partial(_answer, predictor, every=every, text=text, cut=cut)
    for path in map(Path, [paths] if isinstance(paths, Path | str) else paths):
        # Path.is_dir raises for a path that may not be looked at.
        if not os.path.isdir(path):  # noqa: PTH112
            yield from _manifest_answers(predictor, path, answer) if suffix(path) in TABLES else [answer(path)]
            continue
        tree = scan(path)
        files = sorted(file for file in tree.files if suffix(file) in wanted)
        yield from (Answer(Path(skipped.path), error=skipped.reason) for skipped in tree.skipped)
        yield from map(answer, files)
        if not files:
            yield Answer(path, error="the folder holds no files that this model reads")


def enrolled_from(predictor: Predictor, folder: Path, note: Callable[[str], None]) -> Predictor:
    """The model for the person whose clips are in the folder. `note` is told of those that are of no use."""
    if not folder.is_dir():
        raise UserError(f"--enrol takes a folder of one person's clips, and '{folder}' is none.")
    clips = []
    for path in (path for path in scan(folder).files if suffix(path) in RECORDINGS | PICTURES):
        try:
            windows, no_signal = predictor.read(Remembering(FileRecording(path, (path,))))
        except BrokenMedia as damage:
            windows, no_signal = {}, {"": str(damage)}
        if not windows:
            note(f"Not enrolled from {path}: {'; '.join(no_signal.values())}")
        clips.append(windows)
    personal = predictor.enrolled(clips)
    assert personal.enrolment is not None
    note(personal.enrolment.summary)
    return personal


def _answer(predictor: Predictor, path: Path, every: float | None, text: str | None, cut: Cut | None) -> Answer:
    try:
        if suffix(path) == _TEXT:
            return Answer(path, predictor.predict(FileRecording(transcript=_read_text(path))))
        seconds = duration(path)
        timeline: tuple[Moment, ...] = ()
        could_be_take = seconds <= TAKE.seconds and path.stat().st_size <= TAKE.gigabytes * 1e9
        if cut:
            timeline = tuple(moment for _, moment in _span_moments(predictor, partial(cut, path)))
        elif seconds > (LONG if every is None else 0) or not could_be_take:
            parts = stretches(path, STRETCH if every is None else every, sound_only="video" not in predictor.modalities)
            timeline = tuple(Moment(start, end, predictor.predict(part)) for start, end, part in parts)
        if not could_be_take:
            return Answer(path, _overall([moment.prediction for moment in timeline]), timeline, is_cut=bool(cut))
        # Whatever could have been a take is read whole, as training reads it.
        return Answer(path, predictor.predict(FileRecording(path, (path,), text)), timeline, is_cut=bool(cut))
    except BrokenMedia as damage:
        return Answer(path, error=str(damage))


def _span_moments(
    predictor: Predictor, takes: Callable[[Collection[str]], Iterable[tuple[Utterance, Recording]]]
) -> Iterator[tuple[Utterance, Moment]]:
    # A text branch hears the sound, to recognise its words.
    read = {"audio" if modality == "text" else modality for modality in predictor.modalities}
    for take, recording in takes(read):
        start, end = take.span or (0, 0)
        try:
            yield take, Moment(start, end, predictor.predict(recording), _speaker(take))
        except BrokenMedia as damage:
            yield take, Moment(start, end, Prediction({}, {}, {}), _speaker(take), str(damage))


def _manifest_answers(predictor: Predictor, table: Path, answer: Callable[..., Answer]) -> Iterator[Answer]:
    from fl_aver.inference.given_spans import manifest_takes

    try:
        entries = manifest_takes(table)
    except UserError as error:
        yield Answer(table, error=str(error))
        return
    spans = grouped((each for each in entries if isinstance(each, Utterance) and each.span), lambda take: take.audio)
    moments: dict[Utterance, Moment] = {}
    for entry in entries:
        if isinstance(entry, Skipped):
            yield Answer(Path(entry.path), error=entry.reason)
            continue
        file = entry.audio or next(iter(entry.video), None)
        if file is None:
            yield Answer(table, predictor.predict(FileRecording.of(entry)), speaker=_speaker(entry))
        elif entry.span is None:
            yield replace(answer(file, **{"text": entry.text} if entry.text else {}), speaker=_speaker(entry))
        else:
            moments.update(_span_moments(predictor, partial(recordings_of, spans.pop(entry.audio, ()))))
            found = moments.pop(entry)
            prediction = None if found.error else found.prediction
            yield Answer(file, prediction, error=found.error, span=entry.span, speaker=found.speaker)


def _speaker(take: Utterance) -> str | None:
    return None if take.speaker == NO_SPEAKER else take.speaker


def _place(span: Span | None, speaker: str | None) -> dict[str, Any]:
    times = {"start": round(span.start, 3), "end": round(span.end, 3)} if span else {}
    return {**times, **({"speaker": speaker} if speaker else {})}


def _read_text(path: Path) -> str:
    if reason := defect(path):
        raise BrokenMedia(reason)
    if path.stat().st_size > _LONGEST_TEXT_BYTES:
        raise BrokenMedia(f"it is past the limit of {_LONGEST_TEXT_BYTES // 1000} kB for a text; split it")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BrokenMedia("it is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise BrokenMedia(unreadable(error)) from error


def _overall(parts: list[Prediction]) -> Prediction:
    """The fused probabilities, and each modality's, averaged over the stretches in which there was a signal."""
    heard = dict.fromkeys(name for part in parts for name in part.branches)
    return Prediction(
        _mean([part.probabilities for part in parts if part.probabilities]),
        {name: _mean([part.branches[name] for part in parts if name in part.branches]) for name in heard},
        {name: reason for part in parts for name, reason in part.no_signal.items() if name not in heard},
        max(filter(None, (part.several_faces for part in parts)), key=lambda faces: faces.count, default=None),
        tuple(name for name in heard if fmean(name in p.unfamiliar for p in parts if name in p.branches) > 0.5),
    )


def _mean(rows: list[Probabilities]) -> Probabilities:
    return {emotion: fmean(row[emotion] for row in rows) for emotion in rows[0]} if rows else {}
