"""A client's lasting record of what it has released. Everything is written down before it is sent."""

import json
import os
import secrets
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from fl_aver.errors import UserError
from fl_aver.federation.config import Federation
from fl_aver.federation.job import Job
from fl_aver.federation.privacy import Withheld
from fl_aver.files import replacing
from fl_aver.hashing import digest
from fl_aver.settings import plain
from fl_aver.tensors import DamagedFile, Tensors, load_tensors, save_tensors

# Shares that add up to a whole budget may pass it by a rounding error.
SLACK = 1 + 1e-9


class Ledger:
    """The account of one job. `allowance` is the cost that all accounts in `folder` together may reach."""

    def __init__(self, folder: Path, job: Job, allowance: float = float("inf")) -> None:
        self._folder, self._allowance = folder, allowance
        self._file = folder / "ledger.json"
        # The server chooses the key and how long it waits, and neither may open a new account.
        same = plain(replace(job, training=replace(job.training, joint_key=None), federation=Federation()))
        # `proximal` is part of every account's name in the stored format.
        self._account = digest(same | {"training": same["training"] | {"proximal": 0.0}})

    def spent(self) -> tuple[float, float]:
        """The cost of this job's releases, and that of all."""
        costs = self._read()["costs"]
        return costs.get(self._account, 0.0), sum(costs.values())

    def release(self, kind: str, question: str, cost: float, budget: float, make: Callable[[], Tensors]) -> Tensors:
        """The latest question of a kind, asked again, gets the same answer for nothing. Any other is paid for."""
        latest = self._folder / f"{self._account}-{digest(kind)}.safetensors"
        with self._locked():
            book = self._read()
            with suppress(DamagedFile):
                tensors, facts = load_tensors(latest)
                if facts["question"] == question and facts.get("receipt") == book["receipts"].get(latest.stem):
                    return tensors
            own, everything = self.spent()
            if own + cost > budget * SLACK:
                raise Withheld(
                    "The privacy budget of this training is used up: the client has answered its rounds before. "
                    "Only the same sites, data, cache and version of fl-aver can resume it. To spend a new budget, "
                    "choose other seeds."
                )
            if everything + cost > self._allowance * SLACK:
                raise Withheld("The site's privacy budget is used up. Only the site can raise its largest_epsilon.")
            # An answer counts only once its receipt is booked with the charge, so a kill keeps both or neither.
            tensors, receipt = make(), uuid.uuid4().hex
            save_tensors(latest, tensors, {"question": question, "receipt": receipt})
            _flush(latest)
            book["costs"][self._account], book["receipts"][latest.stem] = own + cost, receipt
            self._write(book)
            return tensors

    def fellows(self, kind: str, question: str) -> list[int] | None:
        """The clients in the sum, if this client has already helped to unmask an answer to this question."""
        latest = self._read()["sums"].get(digest(self._account, kind))
        return latest["fellows"] if latest and latest["question"] == question else None

    def bind(self, kind: str, question: str, fellows: Sequence[int]) -> None:
        """Two sums of the same terms, one with a client and one without, would give that client's term away."""
        with self._locked():
            if self.fellows(kind, question) not in (None, sorted(fellows)):
                raise Withheld("This sum has already been unmasked with other clients in it.")
            book = self._read()
            book["sums"][digest(self._account, kind)] = {"question": question, "fellows": sorted(fellows)}
            self._write(book)

    def secret(self) -> str:
        """Made once, and never sent."""
        with self._locked():
            if not (book := self._read())["secret"]:
                book["secret"] = secrets.token_hex()
                self._write(book)
            return book["secret"]

    def drop_answers(self) -> None:
        """A finished training repeats no step. Its charges stay."""
        for path in self._folder.glob(f"{self._account}-*.safetensors"):
            path.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / "ledger.lock"):
            yield

    def _read(self) -> dict[str, Any]:
        try:
            book = json.loads(self._file.read_bytes())
            costs = {key: float(cost) for key, cost in book["costs"].items()}
            later = {"receipts": dict(book.get("receipts", {})), "secret": str(book.get("secret", ""))}
            return {"costs": costs, "sums": dict(book["sums"]), **later}
        except FileNotFoundError:
            return {"costs": {}, "sums": {}, "receipts": {}, "secret": ""}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self._file} is damaged, so the budget that is left is unknown. Restore it.") from error

    def _write(self, book: dict[str, Any]) -> None:
        with replacing(self._file) as scratch:
            scratch.write_text(json.dumps(book), encoding="utf-8")
            _flush(scratch)
        # Or a power cut could undo the renaming. Windows cannot open a folder.
        if os.name == "posix":
            _flush(self._folder)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
