"""The rule `fewest_utterances`, held against a coordinator who subtracts one sum from another.

A site sorts the takes that it has ever summed into groups of at least that many, and each sum holds whole groups.
So any combination of its sums, over classes, folds, seeds and studies, holds whole groups too.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from fl_aver.corpus.utterance import MODALITIES, SUBSETS, Subset, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.files import write_text


def take_key(take: Utterance) -> str:
    """It stays the same when the take is renamed, relabelled or given pictures."""
    return next(take.content[modality] for modality in MODALITIES if modality in take.content)


class TakeGroups:
    """Asking again for the same takes gives the same answer, whatever was asked in between, so a study can resume."""

    def __init__(self, file: Path, fewest: int) -> None:
        self._file, self._fewest = file, fewest
        try:
            stored = json.loads(file.read_bytes()) if file.exists() else dict.fromkeys(SUBSETS, ())
            self._groups = {subset: list(map(set, stored[subset])) for subset in SUBSETS}
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{file} is damaged, so what earlier sums held is unknown. Restore it.") from error

    def summable(self, takes: Sequence[Utterance], subset: Subset) -> tuple[Utterance, ...]:
        """Those of `takes` that one sum may hold. Training sums and test counts are by class, validation sums not."""
        parts = grouped(takes, lambda take: "" if subset == "validation" else take.emotion)
        allowed = {take.id for _, part in sorted(parts.items()) for take in self._admit(part, self._groups[subset])}
        return tuple(take for take in takes if take.id in allowed)

    def save(self) -> None:
        """Call it before any sum leaves."""
        write_text(self._file, json.dumps({name: list(map(sorted, groups)) for name, groups in self._groups.items()}))

    def _admit(self, takes: Sequence[Utterance], groups: list[set[str]]) -> list[Utterance]:
        wanted, admitted = set(map(take_key, takes)), set[str]()
        new = wanted.difference(*groups)
        for group in list(groups):
            if group <= wanted:
                admitted |= group
                continue
            # The part that stays out is what a subtraction would show, so it must be large enough too.
            inside = sorted(group & wanted)[: max(len(group) - self._fewest, 0)]
            if len(inside) >= self._fewest:
                group.difference_update(inside)
                groups.append(set(inside))
                admitted.update(inside)
        if len(new) >= self._fewest:
            groups.append(new)
            admitted |= new
        # Groups from the time of a lower rule may be too small by themselves.
        return [take for take in takes if take_key(take) in admitted] if len(admitted) >= self._fewest else []
