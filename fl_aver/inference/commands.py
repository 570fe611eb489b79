"""`fl-aver predict` and `fl-aver export`. Each imports what it needs when it runs."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fl_aver.corpus.names import escaped
from fl_aver.inference.packages import needing

if TYPE_CHECKING:
    from fl_aver.inference.answers import Answer
    from fl_aver.inference.predictor import Prediction

Model = Annotated[Path, typer.Argument(help="A run folder, its model/ folder, or an export.")]


def predict(
    model: Model,
    files: Annotated[list[Path], typer.Argument(help="Sound, video, picture or .txt files, or folders.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each file.")] = False,
    client: Annotated[str | None, typer.Option(help="Whose model to use, where each client has its own.")] = None,
    every: Annotated[
        float | None,
        typer.Option(help="Seconds per step of a timeline. By default, a recording over 15 s gets steps of 3 s."),
    ] = None,
    text: Annotated[str | None, typer.Option(help="What is said, for a model with a text branch.")] = None,
    check: Annotated[bool, typer.Option(help="Give no signal unless a voice or a face is found.")] = True,
    threads: Annotated[int, typer.Option(min=1, max=256, help="The threads that run the networks.")] = 1,
) -> None:
    """Tell the emotion in recordings. The exit status is 1 if a file could not be read."""
    limit_numpy_threads(threads)

    from fl_aver.inference.answers import predict_files
    from fl_aver.inference.predictor import load_model

    predictor = load_model(model, client, checked=check, threads=threads)
    if client is None and predictor.bundle.personal:
        others = len(predictor.bundle.clients) - 1
        _note(f"Using the model of client '{predictor.client}'. --client chooses one of the {others} others.")
    if predictor.bundle.synthetic:
        _note("This model was trained on a synthetic corpus. Its answers on real recordings mean nothing.")
    if text is not None and "text" not in predictor.modalities:
        _note("This model has no text branch, so --text is not used.")
    failed = False
    for answer in predict_files(predictor, files, every, text):
        failed |= answer.error is not None
        lines = [json.dumps(answer.as_json())] if as_json else map(escaped, _lines(answer))
        print(*lines, sep="\n", flush=True)
    if failed:
        raise typer.Exit(1)


def export(
    model: Annotated[Path, typer.Argument(help="A run folder, or its model/ folder.")],
    out: Annotated[Path, typer.Argument(help="The folder to write. An earlier export in it is replaced.")],
    client: Annotated[str | None, typer.Option(help="Export only this client's model, not all of them.")] = None,
) -> None:
    """Write a model as ONNX, in int8 and float, for devices without PyTorch."""
    from rich.filesize import decimal

    with needing("Exporting", "export"):
        from fl_aver.inference.export import export_model

    for precision, size in export_model(model, out, client).items():
        print(f"{out / precision}: {decimal(size)}")


def limit_numpy_threads(threads: int) -> None:
    """Before NumPy loads. It starts a thread for each core, and those spin after every small matrix product."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(threads))


def _lines(answer: "Answer") -> Iterator[str]:
    if answer.prediction is None:
        yield f"{answer.path}: error: {answer.error}"
        return
    yield f"{answer.path}: {_summary(answer.prediction)}"
    for moment in answer.timeline:
        minutes, seconds = divmod(round(moment.start, 1), 60)
        yield f"  {minutes:3.0f}:{seconds:04.1f}  {_summary(moment.prediction)}"


def _summary(prediction: "Prediction") -> str:
    parts = [f"{name}: {_likeliest(probabilities)}" for name, probabilities in prediction.branches.items()]
    parts += [f"{name}: {reason}" for name, reason in prediction.no_signal.items()]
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
