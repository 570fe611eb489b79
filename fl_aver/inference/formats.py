"""Answers as a table, a Praat TextGrid, an ELAN file or subtitles."""

import csv
import html
import io
import mimetypes
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fl_aver.corpus.names import escaped, guarded, printable
from fl_aver.corpus.tree import RECORDINGS, suffix
from fl_aver.corpus.utterance import Span
from fl_aver.errors import UserError
from fl_aver.features.media import duration
from fl_aver.inference.answers import Answer
from fl_aver.inference.predictor import Prediction
from fl_aver.inference.timeline import Moment


def table_lines(answers: Iterable[Answer], classes: Sequence[str]) -> Iterator[str]:
    """A row for each step of a timeline, or else for the file."""
    yield _csv_line(["path", "start", "end", "speaker", "emotion", *(f"p_{name}" for name in classes), "note"])
    for answer in answers:
        for step in answer.timeline:
            part = Answer(answer.path, step.prediction, error=step.error, speaker=step.speaker)
            yield _row(replace(part, span=Span(step.start, step.end)), classes)
        if not answer.timeline:
            yield _row(answer, classes)


def _row(answer: Answer, classes: Sequence[str]) -> str:
    found = answer.prediction or Prediction({}, {}, {})
    times = [f"{time:.3f}" for time in answer.span] if answer.span else ["", ""]
    chances = [f"{found.probabilities[name]:.4f}" if name in found.probabilities else "" for name in classes]
    note = answer.error or "; ".join(f"{name}: {reason}" for name, reason in found.no_signal.items())
    return _csv_line([str(answer.path), *times, answer.speaker or "", found.emotion or "", *chances, note])


def annotation(form: str, answers: Sequence[Answer]) -> str:
    """The answers for one recording. What had no signal is left blank."""
    paths = list(dict.fromkeys(answer.path for answer in answers))
    if len(paths) != 1 or suffix(paths[0]) not in RECORDINGS:
        raise one_recording(form)
    seconds = duration(paths[0])
    moments = [moment for answer in answers for moment in _moments(answer, seconds) if moment.prediction.emotion]
    moments.sort(key=lambda moment: (moment.start, moment.end))
    if form == "vtt":
        return "WEBVTT\n" + "".join(map(_cue, moments))
    tiers = _tiers(moments)
    return _eaf(tiers, paths[0]) if form == "eaf" else _textgrid(tiers, max([seconds, *(m.end for m in moments)]))


def one_recording(form: str) -> UserError:
    return UserError(f"--format {form} describes one recording of sound or video. Give one, or use --format csv.")


def _csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(guarded(printable(cell)) for cell in cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _moments(answer: Answer, seconds: float) -> Sequence[Moment]:
    if answer.timeline or answer.is_cut or answer.prediction is None:
        return answer.timeline
    start, end = answer.span or (0, seconds)
    return [Moment(start, end, answer.prediction, answer.speaker)]


def _tiers(moments: Sequence[Moment]) -> dict[str, list[tuple[float, float, str]]]:
    """One for each speaker, and more where their spans overlap, since a tier's intervals may not."""
    tiers: dict[str, list[tuple[float, float, str]]] = {}
    for moment in moments:
        start, end = round(moment.start, 3), round(moment.end, 3)
        name = first = escaped(moment.speaker or "emotion")
        number = 1
        while name in tiers and tiers[name][-1][1] > start:
            name = f"{first} ({(number := number + 1)})"
        if start < end:
            tiers.setdefault(name, []).append((start, end, escaped(moment.prediction.emotion or "")))
    return tiers or {"emotion": []}


def _textgrid(tiers: dict[str, list[tuple[float, float, str]]], seconds: float) -> str:
    from praatio.utilities.textgrid_io import getTextgridAsStr

    extent = {"xmin": 0, "xmax": max([seconds, *(held[-1][1] for held in tiers.values() if held)])}
    listed = [{"class": "IntervalTier", "name": name, "entries": held, **extent} for name, held in tiers.items()]
    return getTextgridAsStr({"tiers": listed, **extent}, "long_textgrid", includeBlankSpaces=True)


def _eaf(tiers: dict[str, list[tuple[float, float, str]]], recording: Path) -> str:
    from pympi.Elan import Eaf, to_string

    document = Eaf(author="fl-aver")
    document.remove_tier("default")
    kind = "audio/x-wav" if suffix(recording) == ".wav" else mimetypes.guess_type(recording.name)[0] or "unknown"
    document.add_linked_file(recording.absolute().as_uri(), f"./{escaped(printable(recording.name))}", kind)
    document.header["TIME_UNITS"] = "milliseconds"
    for name, held in tiers.items():
        document.add_tier(name, ann="fl-aver")
        for start, end, emotion in held:
            document.add_annotation(name, round(1000 * start), round(1000 * end), emotion)
    document.properties = [("lastUsedAnnotationId", document.maxaid)]
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{to_string(document)}\n'


def _cue(moment: Moment) -> str:
    emotion = moment.prediction.emotion or ""
    words = f"{moment.speaker}: " * bool(moment.speaker) + f"{emotion} {moment.prediction.probabilities[emotion]:.0%}"
    return f"\n{_clock(moment.start)} --> {_clock(moment.end)}\n{html.escape(escaped(words), quote=False)}\n"


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
