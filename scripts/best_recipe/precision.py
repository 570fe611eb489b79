"""Compares `audio.precision=auto` with float32, on validation speakers.

python scripts/best_recipe/precision.py dataset=ravdess dataset.root=... split.folds=6

The validation speakers are those of ablation.py. The last row is what an export does: the head was trained on the
quicker features, and is given those of float32.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from heads import extracted, fitted, validation_sets, voted
from intervals import uar_draws, with_interval

from fl_aver.corpus.load import load_corpus
from fl_aver.overrides import load_study


def main() -> None:
    study = load_study(["experiment=best", *sys.argv[1:]])
    torch.set_num_threads(study.threads)
    takes = load_corpus(study.dataset, study.cache_dir).utterances
    _, labels = np.unique([take.emotion for take in takes], return_inverse=True)
    held_out = validation_sets(study, takes)
    scored = np.concatenate([np.flatnonzero(held) for held in held_out])
    truth = pd.DataFrame({"speaker": [takes[index].speaker for index in scored], "label": labels[scored]})
    windows, heads = {}, {}
    for precision in ("float32", "auto"):
        front_end = replace(study.audio, precision=precision).front_end()
        windows[precision], training = (extracted(study, front_end, takes, copies) for copies in (False, True))
        heads[precision] = [fitted(study.audio, training, labels, ~held) for held in held_out]

    def probabilities(trained: str, read: str) -> np.ndarray:
        pairs = zip(heads[trained], held_out, strict=True)
        return np.concatenate([voted(study, head, windows[read], held) for head, held in pairs])

    def draws(found: np.ndarray) -> np.ndarray:
        return uar_draws(truth.assign(right=found.argmax(axis=1) == truth["label"]))

    exact, quick, exported = (probabilities(*pair) for pair in (["float32"] * 2, ["auto"] * 2, ["auto", "float32"]))
    print("| Trained in | Read in | UAR | Change |\n| --- | --- | --- | --- |")
    print(f"| float32 | float32 | {draws(exact)[0]:.1f} | |")
    for read, found in (("auto", quick), ("float32", exported)):
        print(f"| auto | {read} | {draws(found)[0]:.1f} | {with_interval(draws(found) - draws(exact), '+')} |")
    median, most, largest = np.nanpercentile(np.abs(exported - quick).max(axis=1), [50, 99, 100])
    changed = np.mean(exported.argmax(axis=1) != quick.argmax(axis=1))
    print(f"\nOne head, read in both: a take's probabilities differ by {median:.3f} in the median, by {most:.3f} or")
    print(f"less in 99% of takes, and by {largest:.3f} at most. {changed:.1%} of the decisions change.")


if __name__ == "__main__":
    main()
