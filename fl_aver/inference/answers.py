"""Predicts for files and folders, with a timeline for each long recording."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

from fl_aver.corpus.defects import defect, unreadable
from fl_aver.corpus.tree import PICTURES, RECORDINGS, TABLES, scan, suffix
from fl_aver.corpus.utterance import Skipped, Span, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.features.container import TAKE
from fl_aver.features.front_end import BrokenMedia, Recording
from fl_aver.features.media import FileRecording, duration, recordings_of
from fl_aver.features.parallel import in_order
from fl_aver.features.remembering import Remembering
from fl_aver.inference.predictor import Prediction, Predictor, Windows
from fl_aver.inference.timeline import (
    Moment,
    overall,
    place_as_json,
    span_moments,
    speaker_of,
    stretch_moments,
    whole_and_stretches,
)

# In seconds: a recording longer than the first gets a timeline, in stretches about as long as a corpus's takes.
LONG, STRETCH = 15.0, 3.0
_TEXT = ".txt"
_LONGEST_TEXT_BYTES = 100_000

# Gives the spans of a file with their recordings, of which it reads the given modalities ahead.
Cut = Callable[[Path, Collection[str]], Iterable[tuple[Utterance, Recording]]]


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
        place = {"path": str(self.path), **place_as_json(self.span, self.speaker)}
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
    jobs: int = 1,
) -> Iterator[Answer]:
    """One answer for each file, each media file under a folder and each take of a manifest. A bad one stops no other.

    `every` asks for a timeline in stretches of that many seconds, and `cut` for one in the spans that it gives, as
    `turns.turn_takes` and `given_spans.spans_from` do. `text` is what is said in the files. `jobs` is the number of
    files, or of a timeline's steps, that are worked on at once. The answers keep their order.
    """
    asked = _Request(predictor, every, text, cut)
    given = map(Path, [paths] if isinstance(paths, Path | str) else paths)
    tasks = chain.from_iterable(map(asked.tasks, given))
    for is_long, run in groupby(tasks, lambda task: task.is_long):
        if is_long:
            # One at a time, which bounds the memory, and in this thread, which Ctrl-C reaches.
            yield from (task.answer(jobs) for task in run)
        else:
            # Fewer files than jobs share the spare ones.
            first = list(islice(run, jobs))
            answer = methodcaller("answer", jobs // len(first))
            yield from in_order(answer, chain(first, run), len(first), ahead=4)  # noqa: B031


def enrolled_from(predictor: Predictor, folder: Path, note: Callable[[str], None], jobs: int = 1) -> Predictor:
    """The model for the person whose clips are in the folder. `note` is told of those that are of no use."""
    if not folder.is_dir():
        raise UserError(f"--enrol takes a folder of one person's clips, and '{folder}' is none.")

    def read(path: Path) -> tuple[Windows, dict[str, str]]:
        try:
            return predictor.read(Remembering(FileRecording(path, (path,))))
        except BrokenMedia as damage:
            return {}, {"": str(damage)}

    paths, clips = [path for path in scan(folder).files if suffix(path) in RECORDINGS | PICTURES], []
    for path, (windows, no_signal) in zip(paths, in_order(read, paths, jobs), strict=True):
        if not windows:
            note(f"Not enrolled from {path}: {'; '.join(no_signal.values())}")
        clips.append(windows)
    personal = predictor.enrolled(clips)
    assert personal.enrolment is not None
    note(personal.enrolment.summary)
    return personal


class _Task(NamedTuple):
    # Takes the number of jobs that it may use.
    answer: Callable[[int], Answer]
    is_long: bool = False

    @classmethod
    def done(cls, answer: Answer) -> _Task:
        return cls(lambda _: answer)


@dataclass(frozen=True)
class _Request:
    predictor: Predictor
    every: float | None
    text: str | None
    cut: Cut | None

    def tasks(self, path: Path) -> Iterator[_Task]:
        if not path.is_dir():
            yield from self._manifest_tasks(path) if suffix(path) in TABLES else [self._file_task(path)]
            return
        # Beside recordings, a text file is more likely a note than something to judge.
        wanted = RECORDINGS | PICTURES | ({_TEXT} if self.predictor.modalities == ("text",) else set())
        tree = scan(path)
        files = sorted(file for file in tree.files if suffix(file) in wanted)
        yield from (_Task.done(Answer(Path(skipped.path), error=skipped.reason)) for skipped in tree.skipped)
        yield from map(self._file_task, files)
        if not files:
            yield _Task.done(Answer(path, error="the folder holds no files that this model reads"))

    def _file_task(self, path: Path, speaker: str | None = None) -> _Task:
        blank = Answer(path, speaker=speaker)
        try:
            if suffix(path) == _TEXT:
                return _Task(partial(self._whole, blank, FileRecording(transcript=_read_text(path))))
            seconds = duration(path)
        except BrokenMedia as damage:
            return _Task.done(replace(blank, error=str(damage)))
        could_be_take = seconds <= TAKE.seconds and path.stat().st_size <= TAKE.gigabytes * 1e9
        if self.cut or seconds > (LONG if self.every is None else 0) or not could_be_take:
            return _Task(partial(self._with_timeline, blank, could_be_take), is_long=seconds > LONG)
        return _Task(partial(self._whole, blank, FileRecording(path, (path,), self.text)))

    def _whole(self, blank: Answer, recording: FileRecording, jobs: int) -> Answer:
        try:
            return replace(blank, prediction=self.predictor.predict(replace(recording, threads=jobs), jobs=jobs))
        except BrokenMedia as damage:
            return replace(blank, error=str(damage))

    def _with_timeline(self, blank: Answer, could_be_take: bool, jobs: int) -> Answer:
        """Whatever could have been a take is also read whole, as training reads it."""
        path, predictor, step = blank.path, self.predictor, STRETCH if self.every is None else self.every
        try:
            if self.cut:
                timeline = tuple(moment for _, moment in span_moments(predictor, partial(self.cut, path), jobs))
                whole = FileRecording(path, (path,), self.text, threads=jobs)
                prediction = predictor.predict(whole, jobs=jobs) if could_be_take else overall(timeline)
            elif could_be_take:
                prediction, timeline = whole_and_stretches(predictor, path, self.text, step, jobs)
            else:
                timeline = tuple(moment for _, moment in stretch_moments(predictor, path, step, jobs))
                prediction = overall(timeline)
        except BrokenMedia as damage:
            return replace(blank, error=str(damage))
        return replace(blank, prediction=prediction, timeline=timeline, is_cut=bool(self.cut))

    def _manifest_tasks(self, table: Path) -> Iterator[_Task]:
        from fl_aver.inference.given_spans import manifest_takes

        try:
            entries = manifest_takes(table)
        except UserError as error:
            yield _Task.done(Answer(table, error=str(error)))
            return
        spans = grouped((each for each in entries if isinstance(each, Utterance) and each.span), lambda u: u.audio)
        moments: dict[Utterance, Moment] = {}

        def span_answer(take: Utterance, file: Path, jobs: int) -> Answer:
            """The first span of a file reads all the others too."""
            takes = partial(recordings_of, spans.pop(take.audio, ()), threads=jobs)
            moments.update(span_moments(self.predictor, takes, jobs))
            found = moments.pop(take)
            prediction = None if found.error else found.prediction
            return Answer(file, prediction, error=found.error, span=take.span, speaker=found.speaker)

        for entry in entries:
            if isinstance(entry, Skipped):
                yield _Task.done(Answer(Path(entry.path), error=entry.reason))
            elif (file := entry.audio or next(iter(entry.video), None)) is None:
                yield _Task(partial(self._whole, Answer(table, speaker=speaker_of(entry)), FileRecording.of(entry)))
            elif entry.span is None:
                yield replace(self, text=entry.text or self.text)._file_task(file, speaker_of(entry))
            else:
                yield _Task(partial(span_answer, entry, file), is_long=True)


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
