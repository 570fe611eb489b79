"""Prints the test UAR of `experiment=best` on damaged takes, trained with and without its perturbed copies.

python scripts/best_recipe/robustness.py dataset=ravdess dataset.root=... split.folds=6

A take in which no voice or face is found counts as a wrong answer of that branch.
"""

import sys

import numpy as np
import pandas as pd
import torch
from damages import PICTURE, SOUND, Damaged
from heads import extracted, fitted, fold_tests, voted
from intervals import uar_draws, with_interval

from fl_aver.corpus.load import load_corpus
from fl_aver.overrides import load_study

DAMAGES = {"audio": SOUND, "video": PICTURE}


def main() -> None:
    study = load_study(["experiment=best", *sys.argv[1:]])
    torch.set_num_threads(study.threads)
    utterances = load_corpus(study.dataset, study.cache_dir).utterances
    _, labels = np.unique([u.emotion for u in utterances], return_inverse=True)
    tests = fold_tests(study, utterances)
    scored = np.concatenate([np.flatnonzero(test) for test in tests])
    truth = pd.DataFrame({"speaker": [utterances[index].speaker for index in scored], "label": labels[scored]})

    # By modality and damage: the probabilities from the heads trained without copies, and with them.
    outputs: dict[str, dict[str, list[np.ndarray]]] = {}
    for modality, branch in study.branches.items():
        usual = branch.front_end()
        trainings = [extracted(study, usual, utterances, with_copies) for with_copies in (False, True)]
        heads = [[fitted(branch, windows, labels, ~test) for test in tests] for windows in trainings]
        outputs[modality] = {}
        for damage in ("None", *DAMAGES[modality]):
            windows = extracted(study, usual if damage == "None" else Damaged(usual=usual, damage=damage), utterances)
            outputs[modality][damage] = [
                np.concatenate([voted(study, head, windows, test) for head, test in zip(folds, tests, strict=True)])
                for folds in heads
            ]

    def draws(probabilities: np.ndarray) -> np.ndarray:
        right = (probabilities.argmax(axis=1) == truth["label"]) & ~np.isnan(probabilities[:, 0])
        return uar_draws(truth.assign(right=right))

    clean = {modality: by_damage["None"][1] for modality, by_damage in outputs.items()}
    for modality, by_damage in outputs.items():
        print(f"\n| Damage to the {modality} | Without copies | With copies | Change from clean | Fused | No signal |")
        print("| --- " * 6 + "|")
        for damage, (without, trained) in by_damage.items():
            scores = [draws(each)[0] for each in (without, trained, study.fusion.late(clean | {modality: trained}))]
            change = "" if damage == "None" else with_interval(draws(trained) - draws(clean[modality]), "+")
            lost = np.isnan(trained[:, 0]).sum()
            print(f"| {damage} | {scores[0]:.1f} | {scores[1]:.1f} | {change} | {scores[2]:.1f} | {lost} |")


if __name__ == "__main__":
    main()
