"""Shows what each ingredient of `experiment=best` adds, on validation speakers.

python scripts/best_recipe/ablation.py dataset=ravdess dataset.root=... split.folds=6

Within each fold's training speakers, every other fold's speakers validate in turn. So no model here is trained on, or
scored on, the test speakers of the fold that it speaks for. Two folds share a training set, which is fitted once.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import torch
from front_ends import AsRecorded, NoMirror, WholePicture
from heads import Windows, extracted, fitted, validation_sets, voted
from intervals import uar_draws, with_interval

from fl_aver.branches.linear import LinearBranch
from fl_aver.corpus.load import load_corpus
from fl_aver.features.front_end import FrontEnd
from fl_aver.overrides import load_study
from fl_aver.settings import plain
from fl_aver.study.config import Study


def _first_statistics(count: int) -> Callable[[np.ndarray], np.ndarray]:
    """The face's features come in fours: mean, deviation, first frame and last frame."""
    return lambda rows: rows.reshape(len(rows), -1, 4)[..., :count].reshape(len(rows), -1)


@dataclass(frozen=True)
class Variant:
    branch: LinearBranch
    kind: type[FrontEnd] | None = None
    select: Callable[[np.ndarray], np.ndarray] | None = None

    def front_end(self) -> FrontEnd:
        usual = self.branch.front_end()
        return self.kind(**plain(usual)) if self.kind else usual


def variants(audio: LinearBranch, video: LinearBranch) -> dict[str, dict[str, Variant]]:
    def heads(**changes: float) -> dict[str, Variant]:
        return {"audio": Variant(replace(audio, **changes)), "video": Variant(replace(video, **changes))}

    return {
        "Whisper tiny in place of base": {"audio": Variant(replace(audio, size="tiny", pooled_layers=3))},
        "The third layer alone": {"audio": Variant(audio, select=lambda rows: rows[:, 1::2])},
        "No first and last frame": {"video": Variant(video, select=_first_statistics(2))},
        "The mean face alone": {"video": Variant(video, select=_first_statistics(1))},
        "No covariances (group=1)": heads(group=1),
        "Shrinkage 0.03": heads(shrinkage=0.03),
        "Shrinkage 3": heads(shrinkage=3),
        "No face finder": {"video": Variant(video, WholePicture)},
        "No mirror image": {"video": Variant(video, NoMirror)},
        "No trimming or levelling": {"audio": Variant(audio, AsRecorded)},
    }


class Validation:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.utterances = load_corpus(study.dataset, study.cache_dir).utterances
        _, self.labels = np.unique([u.emotion for u in self.utterances], return_inverse=True)
        self.held_out = validation_sets(study, self.utterances)
        self.probabilities = cache(self._probabilities)

    def _probabilities(self, variant: Variant) -> np.ndarray:
        plain_takes, with_copies = (self._windows(variant, with_copies) for with_copies in (False, True))
        heads = (fitted(variant.branch, with_copies, self.labels, ~held) for held in self.held_out)
        return np.concatenate(
            [voted(self.study, head, plain_takes, held) for head, held in zip(heads, self.held_out, strict=True)]
        )

    def _windows(self, variant: Variant, with_copies: bool) -> Windows:
        windows = extracted(self.study, variant.front_end(), self.utterances, with_copies)
        return replace(windows, rows=variant.select(windows.rows)) if variant.select else windows

    def scores(self, recipe: dict[str, Variant], rule: str) -> list[np.ndarray]:
        """The draws of UAR for audio, video and both."""
        branches = {modality: self.probabilities(variant) for modality, variant in recipe.items()}
        scored = np.concatenate([np.flatnonzero(held) for held in self.held_out])
        truth = pd.DataFrame({"speaker": [self.utterances[i].speaker for i in scored], "label": self.labels[scored]})
        outputs = [*branches.values(), replace(self.study.fusion, rule=rule).late(branches)]
        return [uar_draws(truth.assign(right=output.argmax(axis=1) == truth["label"])) for output in outputs]


def main() -> None:
    study = load_study(["experiment=best", *sys.argv[1:]])
    torch.set_num_threads(study.threads)
    validation, rule = Validation(study), study.fusion.rule
    recipe = {"audio": Variant(study.audio), "video": Variant(study.video)}
    usual = validation.scores(recipe, rule)
    print("| Change | Audio | Video | Fused |\n| --- | --- | --- | --- |")
    print(f"| None: the recipe | {' | '.join(f'{draws[0]:.1f}' for draws in usual)} |")

    def report(name: str, scores: list[np.ndarray]) -> None:
        changes = [changed - base for changed, base in zip(scores, usual, strict=True)]
        print(f"| {name} | {' | '.join(with_interval(c, '+') if c.any() else '' for c in changes)} |", flush=True)

    report("Fusion by the mean", validation.scores(recipe, "mean"))
    for name, changed in variants(study.audio, study.video).items():
        report(name, validation.scores(recipe | changed, rule))


if __name__ == "__main__":
    main()
