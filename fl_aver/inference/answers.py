"""Predicts for files and folders, with a timeline for each long recording."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from fl_aver.corpus.defects import defect, unreadable
from fl_aver.corpus.tree import PICTURES, RECORDINGS, scan, suffix
from fl_aver.features.container import TAKE
from fl_aver.features.front_end import BrokenMedia
from fl_aver.features.media import FileRecording, duration, stretches
from fl_aver.inference.predictor import Prediction, Predictor, Probabilities

# In seconds: a recording longer than the first gets a timeline, in stretches about as long as a corpus's takes.
LONG, STRETCH = 15.0, 3.0
_TEXT = ".txt"
_LONGEST_TEXT_BYTES = 100_000


@dataclass(frozen=True)
class Moment:
    start: float
    end: float
    prediction: Prediction


@dataclass(frozen=True)
class Answer:
    """It has a prediction or an error."""

    path: Path
    prediction: Prediction | None = None
    timeline: tuple[Moment, ...] = ()
    error: str | None = None

    def as_json(self) -> dict[str, Any]:
        if self.prediction is None:
            return {"path": str(self.path), "error": self.error}
        moments = [
            {"start": round(moment.start, 3), "end": round(moment.end, 3), **moment.prediction.as_json()}
            for moment in self.timeline
        ]
        return {"path": str(self.path), **self.prediction.as_json(), **({"timeline": moments} if moments else {})}


def predict_files(
    predictor: Predictor, paths: Iterable[Path | str] | Path | str, every: float | None = None, text: str | None = None
) -> Iterator[Answer]:
    """One answer for each file, and for each media file under a folder. A bad file never stops the rest.

    `every` asks for a timeline in stretches of that many seconds. `text` is what is said in the files.
    """
    # Beside recordings, a text file is more likely a note than something to judge.
    wanted = {_TEXT} if predictor.modalities == ("text",) else set()
    wanted |= RECORDINGS | PICTURES
    for path in map(Path, [paths] if isinstance(paths, Path | str) else paths):
        # Path.is_dir raises for a path that may not be looked at.
        if not os.path.isdir(path):  # noqa: PTH112
            yield _answer(predictor, path, every, text)
            continue
        tree = scan(path)
        files = sorted(file for file in tree.files if suffix(file) in wanted)
        yield from (Answer(Path(skipped.path), error=skipped.reason) for skipped in tree.skipped)
        yield from (_answer(predictor, file, every, text) for file in files)
        if not files:
            yield Answer(path, error="the folder holds no files that this model reads")


def _answer(predictor: Predictor, path: Path, every: float | None, text: str | None) -> Answer:
    try:
        if suffix(path) == _TEXT:
            return Answer(path, predictor.predict(FileRecording(transcript=_read_text(path))))
        seconds = duration(path)
        timeline: tuple[Moment, ...] = ()
        could_be_take = seconds <= TAKE.seconds and path.stat().st_size <= TAKE.gigabytes * 1e9
        if seconds > (LONG if every is None else 0) or not could_be_take:
            parts = stretches(path, STRETCH if every is None else every, sound_only="video" not in predictor.modalities)
            timeline = tuple(Moment(start, end, predictor.predict(part)) for start, end, part in parts)
        if not could_be_take:
            return Answer(path, _overall([moment.prediction for moment in timeline]), timeline)
        # Whatever could have been a take is read whole, as training reads it.
        return Answer(path, predictor.predict(FileRecording(path, (path,), text)), timeline)
    except BrokenMedia as damage:
        return Answer(path, error=str(damage))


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
    )


def _mean(rows: list[Probabilities]) -> Probabilities:
    return {emotion: fmean(row[emotion] for row in rows) for emotion in rows[0]} if rows else {}
