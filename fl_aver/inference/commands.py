"""`fl-aver predict` and `fl-aver export`. Each imports what it needs when it runs."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fl_aver.corpus.names import escaped
from fl_aver.errors import UserError
from fl_aver.inference.packages import needing
from fl_aver.processor import cores
from fl_aver.startup import loading

if TYPE_CHECKING:
    from fl_aver.inference.answers import Answer, Cut
    from fl_aver.inference.predictor import Prediction

# Each job holds a file or a step in memory.
_MOST_JOBS = 8

Model = Annotated[Path, typer.Argument(help="A run folder, its model/ folder, or an export.")]


class Format(StrEnum):
    csv = "csv"
    textgrid = "textgrid"
    eaf = "eaf"
    vtt = "vtt"


def predict(
    model: Model,
    files: Annotated[list[Path], typer.Argument(help="Sound, video, picture or .txt files, folders, or manifests.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each file.")] = False,
    client: Annotated[str | None, typer.Option(help="Whose model to use, where each client has its own.")] = None,
    every: Annotated[
        float | None,
        typer.Option(help="Seconds per step of a timeline. By default, a recording over 15 s gets steps of 3 s."),
    ] = None,
    turns: Annotated[bool, typer.Option("--turns", help="A timeline of the turns of speech, cut at pauses.")] = False,
    pause: Annotated[float | None, typer.Option(min=0.1, help="The seconds that end a turn; 0.5 by default.")] = None,
    spans: Annotated[Path | None, typer.Option(help="A timeline of the spans in this table, TextGrid or .eaf.")] = None,
    tier: Annotated[list[str] | None, typer.Option(help="A tier of --spans to use. It may be repeated.")] = None,
    form: Annotated[Format | None, typer.Option("--format", case_sensitive=False, help="Print the answer so.")] = None,
    text: Annotated[str | None, typer.Option(help="What is said, for a model with a text branch.")] = None,
    enrol: Annotated[
        Path | None, typer.Option(help="A folder with about ten clips of this person, of mixed emotions.")
    ] = None,
    check: Annotated[bool, typer.Option(help="Give no signal unless a voice or a face is found.")] = True,
    threads: Annotated[int, typer.Option(min=1, max=256, help="The threads that run the networks.")] = 1,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=256, help="Files or steps to work on at once. By default, one a core.")
    ] = None,
) -> None:
    """Tell the emotion in recordings. The exit status is 1 if a file could not be read."""
    limit_numpy_threads(threads)
    jobs = jobs or min(max(cores() // threads, 1), _MOST_JOBS)
    turns = turns or pause is not None
    if turns + (spans is not None) + (every is not None) > 1:
        raise UserError("--turns, --spans and --every are three ways to cut a timeline. Give one.")
    if form and as_json:
        raise UserError("--json and --format both choose the output. Give one.")
    if form not in (None, Format.csv) and len(files) > 1:
        from fl_aver.inference.formats import one_recording

        raise one_recording(str(form))
    with loading():
        from fl_aver.inference.predictor import load_model

        cut = _given_spans(spans, tier or [], jobs)
        predictor = load_model(model, client, checked=check, threads=threads, wait=False)

        # Only here, since an export's graphs are meanwhile being opened on another core.
        from fl_aver.features.turns import PAUSE, turn_takes
        from fl_aver.inference.answers import enrolled_from, predict_files

    if client is None and predictor.bundle.personal:
        others = len(predictor.bundle.clients) - 1
        _note(f"Using the model of client '{predictor.client}'. --client chooses one of the {others} others.")
    if predictor.bundle.synthetic:
        _note("This model was trained on a synthetic corpus. Its answers on real recordings mean nothing.")
    if text is not None and "text" not in predictor.modalities:
        _note("This model has no text branch, so --text is not used.")
    if enrol:
        predictor = enrolled_from(predictor, enrol, _note, jobs)
    if turns:
        # The voice detector does not take every generated voice for one.
        voices_only = check and not predictor.bundle.synthetic
        cut = partial(turn_takes, pause=pause or PAUSE, voices_only=voices_only, threads=jobs)
    if not _printed(predict_files(predictor, files, every, text, cut, jobs), form, as_json, predictor.classes):
        raise typer.Exit(1)


def export(
    model: Annotated[Path, typer.Argument(help="A run folder, or its model/ folder.")],
    out: Annotated[Path, typer.Argument(help="The folder to write. An earlier export in it is replaced.")],
    client: Annotated[str | None, typer.Option(help="Export only this client's model, not all of them.")] = None,
) -> None:
    """Write a model as ONNX, in int8 and float, for devices without PyTorch."""
    from rich.filesize import decimal

    with needing("Exporting", "export"), loading():
        from fl_aver.inference.export import export_model

    for precision, size in export_model(model, out, client).items():
        print(f"{out / precision}: {decimal(size)}")


def limit_numpy_threads(threads: int) -> None:
    """Before NumPy loads. It starts a thread for each core, and those spin after every small matrix product."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(threads))


def _given_spans(file: Path | None, tiers: list[str], threads: int) -> Cut | None:
    if file is None:
        if tiers:
            raise UserError("--tier chooses among the tiers of --spans FILE. Give that too.")
        return None
    from fl_aver.inference.given_spans import spans_from

    return spans_from(file, tiers, threads)


def _printed(answers: Iterable[Answer], form: Format | None, as_json: bool, classes: Sequence[str]) -> bool:
    """Whether all could be read."""
    from fl_aver.inference.formats import annotation, table_lines

    errors: list[str] = []

    def noting(answer: Answer) -> Answer:
        errors.extend(f"{answer.path}: {error}" for error in answer.errors)
        return answer

    if form is None:
        for answer in map(noting, answers):
            print(*([json.dumps(answer.as_json())] if as_json else map(escaped, _lines(answer))), sep="\n", flush=True)
        return not errors
    if form == Format.csv:
        parts: Iterable[str] = table_lines(map(noting, answers), classes)
    else:
        usable = [answer for answer in map(noting, answers) if answer.prediction]
        parts = [annotation(str(form), usable)] if usable else []
    for part in parts:
        # These files are UTF-8, whatever the terminal is.
        sys.stdout.buffer.write(part.encode())
        sys.stdout.buffer.flush()
    for error in errors:
        _note(f"Error: {error}")
    return not errors


def _lines(answer: Answer) -> Iterator[str]:
    place = f"{answer.path}, {answer.span} s" if answer.span else answer.path
    if answer.prediction is None:
        yield f"{place}: error: {answer.error}"
        return
    yield f"{place}: {_summary(answer.prediction)}"
    for moment in answer.timeline:
        minutes, seconds = divmod(round(moment.start, 1), 60)
        outcome = f"error: {moment.error}" if moment.error else _summary(moment.prediction)
        yield f"  {minutes:3.0f}:{seconds:04.1f}  {f'{moment.speaker}: ' if moment.speaker else ''}{outcome}"


def _summary(prediction: Prediction) -> str:
    parts = [f"{name}: {_likeliest(probabilities)}" for name, probabilities in prediction.branches.items()]
    parts += [f"{name}: {reason}" for name, reason in prediction.no_signal.items()]
    parts += [f"unfamiliar {name}" for name in prediction.unfamiliar]
    if faces := prediction.several_faces:
        left, top, width, height = faces.read
        parts.append(
            f"of {faces.count} faces, read the one {left + width / 2:.0%} across and {top + height / 2:.0%} down"
        )
    return f"{_likeliest(prediction.probabilities) if prediction.probabilities else 'no signal'} ({'; '.join(parts)})"


def _likeliest(probabilities: dict[str, float]) -> str:
    emotion = max(probabilities, key=probabilities.__getitem__)
    return f"{emotion} {probabilities[emotion]:.0%}"


def _note(line: str) -> None:
    print(escaped(line), file=sys.stderr)
