"""Folds that are given as files, in EmoBox's layout."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath

from fl_aver.corpus.names import folded, natural, shared_ending
from fl_aver.corpus.partitions import Dealer
from fl_aver.corpus.splits import Split, holding_out
from fl_aver.corpus.table import read_lines
from fl_aver.corpus.utterance import SUBSET_NAMES, Holding, Subset, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.settings import settings

_FILE = re.compile(rf"(?:.*_)?({'|'.join(SUBSET_NAMES)})_fold_(\d+)\.jsonl", re.IGNORECASE)
_LAYOUT = "the folder that holds fold_1/NAME_train_fold_1.jsonl, fold_1/NAME_test_fold_1.jsonl and so on"

_Fold = dict[Subset, list[PurePath]]


@settings
class Listed(Split):
    """A row's `wav` names a file of the corpus. Labels stay the corpus's, and what a fold does not list is not used."""

    files: Path | None = None

    def __post_init__(self) -> None:
        if self.test_speakers or self.folds is not None:
            raise UserError("split=listed takes its folds from files. Set split.folds and split.test_speakers to null.")

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"listed ({self.files.name})" if self.files else "listed"

    @property
    def draws_test(self) -> bool:
        return False

    def test_sets(self, utterances: Sequence[Utterance], seed: int) -> list[set[str]]:
        finder, sets = _Finder(utterances), []
        for number, fold in enumerate(self._listed(), 1):
            test = finder.ids(fold["test"])
            if not test:
                raise UserError(
                    f"No test file of fold {number}, such as '{fold['test'][0]}', is in this corpus. "
                    "Give split.files the folds of this corpus."
                )
            if both := sorted(test & finder.ids(fold["train"] + fold.get("validation", []))):
                raise UserError(f"Fold {number} in '{self.files}' lists '{both[0]}' on both sides. Remove it from one.")
            sets.append(test)
        return sets

    def share_out(self, pool: Holding, deal: Dealer, fold: int) -> dict[str, Holding]:
        if not pool.test:
            return super().share_out(pool, deal, fold)
        finder, listed = _Finder(pool.utterances), self._listed()[fold]
        validation = finder.ids(listed.get("validation", []))
        used = finder.ids(listed["train"]) | (validation if self.validation else set())
        pool = replace(pool, train=tuple(u for u in pool.train if u.id in used))
        if not validation:
            return super().share_out(pool, deal, fold)
        return {name: holding for name, holding in deal(holding_out(pool, validation)).items() if holding.train}

    def notes(self, utterances: Sequence[Utterance]) -> tuple[str, ...]:
        finder = _Finder(utterances)
        paths = sorted({path for fold in self._listed() for listed in fold.values() for path in listed})
        absent = [path for path in paths if not finder.ids([path])]
        if not absent:
            return ()
        return (
            f"{len(absent):,} of the {len(paths):,} files that the folds list are not in the corpus as it was read, "
            f"such as {absent[0].name}. So the score is not on quite the same data as a published one.",
        )

    def _listed(self) -> list[_Fold]:
        if self.files is None or not (folder := self.files.expanduser()).is_dir():
            raise UserError(f"split=listed needs split.files=FOLDER: {_LAYOUT}.")
        folds: dict[str, _Fold] = {}
        for file in sorted([*folder.glob("*.jsonl"), *folder.glob("*/*.jsonl")]):
            if name := _FILE.fullmatch(file.name):
                folds.setdefault(name[2], {}).setdefault(SUBSET_NAMES[name[1].lower()], []).extend(_paths(file))
        if not folds or not all(fold.get("train") and fold.get("test") for fold in folds.values()):
            raise UserError(f"Each fold in '{self.files}' needs a train file and a test file. Give {_LAYOUT}.")
        return [folds[number] for number in sorted(folds, key=natural)]


def _paths(file: Path) -> list[PurePath]:
    paths: list[PurePath] = []
    for number, line in enumerate(read_lines(file), 1):
        try:
            paths += [PurePosixPath(json.loads(line)["wav"].replace("\\", "/"))] if line.strip() else []
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"'{file}', line {number} is not JSON with a path as \"wav\". Mend or remove it."
            ) from error
    return paths


class _Finder:
    """Knows a listed file by its name, whatever its format and wherever the corpus is."""

    def __init__(self, utterances: Sequence[Utterance]) -> None:
        self._named: dict[str, list[Utterance]] = {}
        for take in utterances:
            for name in {_file(take).stem, take.id.rpartition("/")[2]}:
                self._named.setdefault(folded(name), []).append(take)

    def ids(self, paths: Sequence[PurePath]) -> set[str]:
        return {take.id for path in paths for take in self._takes(path)}

    def _takes(self, path: PurePath) -> list[Utterance]:
        name = folded(path.stem)
        # RAVDESS's names start with the modality, which a take's id leaves out.
        takes = self._named.get(name) or self._named.get(name.partition("-")[2], [])
        alike = grouped(takes, lambda take: shared_ending(path.parent, _file(take).parent))
        if len(closest := alike.get(max(alike, default=0), [])) > 1:
            raise UserError(
                f"The listed file '{path}' could be '{closest[0].id}' or '{closest[1].id}'. "
                "Keep the corpus in the folders that the list names."
            )
        return closest


def _file(take: Utterance) -> PurePath:
    return take.audio or next(iter(take.video), PurePath(take.id))
