"""A training's folder in the cache: its checkpoint, history, final weights and clients' private tensors."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fl_aver.tensors import DamagedFile, Tensors, load_tensors, save_tensors, with_prefix
from fl_aver.training.plan import Step

TOTALS = "totals"


@dataclass
class Record:
    """One client's part in one step."""

    client: str
    round: int
    seconds: float
    loss: float | None = None
    validation_loss: float | None = None
    validation_score: float | None = None
    bytes_sent: int = 0
    left_out: bool = False


class TrainingStore:
    def __init__(self, cache_dir: Path, key: str) -> None:
        self.cache_dir, self.folder = cache_dir, cache_dir / "trainings" / key
        self.checkpoint = self.folder / "checkpoint.safetensors"
        self.model = self.folder / "model.safetensors"
        # The last stage's sums, which clients get back. They never become part of a saved model.
        self.totals = self.folder / "totals.safetensors"
        self._history = self.folder / "history.jsonl"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """A second process that wants this training waits here, and then finds it finished."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            self.folder.touch()
            yield

    def result(self) -> tuple[Step, Tensors]:
        """What a finished training sends to its clients: the shared weights, and any totals under `TOTALS`."""
        weights, facts = load_tensors(self.model)
        totals, about = load_tensors(self.totals) if facts.get("totals") else ({}, {})
        return Step(number=facts["step"], absent=about.get("absent", ())), weights | with_prefix(TOTALS, totals)

    def append_history(self, records: Sequence[Record], after: int) -> int:
        """Drops whatever an interrupted step wrote past byte `after`, and returns the new length."""
        with self._history.open("ab") as file:
            if file.tell() < after:
                raise DamagedFile(self._history)
            file.truncate(after)
            return after + file.write(json.dumps([vars(record) for record in records]).encode() + b"\n")

    def history(self) -> list[Record]:
        """Of a finished training."""
        try:
            lines = self._history.read_bytes().splitlines()
            records = [Record(**fields) for line in lines for fields in json.loads(line)]
        except (FileNotFoundError, ValueError, TypeError) as error:
            raise DamagedFile(self._history) from error
        if len(lines) < load_tensors(self.model)[1].get("steps", 0):
            raise DamagedFile(self._history)
        return records


class PrivateStore:
    """One client's private tensors, by step, so that a step that is repeated starts from where it started before."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = folder / "model.safetensors"
        self.held_out = folder / "held-out.safetensors"

    def after(self, number: int) -> Tensors:
        step = self._latest(number)
        return {} if step is None else load_tensors(self._file(step))[0]

    def check_not_emptied(self) -> None:
        """Its folder is made with the first step, and from then on holds a step or the model."""
        if self.folder.exists() and not self._steps() and not self.model.exists():
            raise DamagedFile(self.model)

    def keep(self, step: Step, tensors: Tensors) -> None:
        save_tensors(self._file(step.number), tensors)
        for number in set(self._steps()) - {step.number, self._latest(step.number - 1), self._latest(step.best)}:
            self._file(number).unlink()

    def finish(self, tensors: Tensors) -> None:
        save_tensors(self.model, tensors)
        for number in self._steps():
            self._file(number).unlink(missing_ok=True)

    def _latest(self, number: int) -> int | None:
        return max((step for step in self._steps() if step <= number), default=None)

    def _steps(self) -> list[int]:
        return [int(path.stem.removeprefix("step-")) for path in self.folder.glob("step-*.safetensors")]

    def _file(self, number: int) -> Path:
        return self.folder / f"step-{number}.safetensors"
