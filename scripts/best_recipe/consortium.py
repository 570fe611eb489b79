"""The figures of docs/results.md that need more than one command, on a consortium of real corpora.

usage: consortium.py small|adapt SITES.yaml OUT [OVERRIDES]

small: the gain of sites that have only 160 training takes each.
adapt: each site in turn is left out, and gets the others' model as it is, or adapted to its training speakers.
"""

import csv
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fl_aver import api
from fl_aver.corpus.holdings import make_folds
from fl_aver.corpus.sampling import shuffled
from fl_aver.corpus.utterance import Holding, Utterance, grouped
from fl_aver.hashing import random_stream
from fl_aver.results.wording import per_client
from fl_aver.study.preparation import prepare_corpus
from fl_aver.training.client_state import Workspace

SMALL_SITE, LABELS_A_CLASS = 160, 5
RECIPE = ("experiment=best", "video=none")


def manifest(out: Path, train: Iterable[Utterance], test: Iterable[Utterance] = ()) -> list[str]:
    """Always the same file, so that each recording is looked at for copies once."""
    out.mkdir(parents=True, exist_ok=True)
    path = out / "takes.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [
            (u.audio, u.speaker, u.emotion, u.client, s) for s, us in (("train", train), ("test", test)) for u in us
        ]
        csv.writer(file).writerows([("path", "speaker", "emotion", "client", "subset"), *rows])
    return ["dataset=manifest", f"dataset.root={path}"]


def study(out: Path, corpus: Sequence[str], *settings: str) -> api.Study:
    return api.load_study([*RECIPE, *corpus, f"output_dir={out}", *settings, *sys.argv[4:]])


def small(folds: Sequence[dict[str, Holding]], out: Path) -> pd.DataFrame:
    tables = []
    for number, fold in enumerate(folds):
        stream = random_stream("small sites", number)
        train = [u for holding in fold.values() for u in shuffled(holding.train, stream)[:SMALL_SITE]]
        corpus = manifest(out, train, [u for holding in fold.values() for u in holding.test])
        tables.append(
            per_client(api.simulate(study(out / str(number), corpus, "arms=[local,federated]", "refit=false")))
        )
    return pd.concat(tables).groupby(level=0).mean().T


def adapt(folds: Sequence[dict[str, Holding]], out: Path) -> pd.DataFrame:
    rows = []
    for site in folds[0]:
        others = [u for name, holding in folds[0].items() if name != site for u in holding.utterances]
        theirs = study(out / site / "others", manifest(out, others), "arms=[federated]")
        model = api.simulate(theirs).folder
        for number, fold in enumerate(folds):
            here, holding = out / site / str(number), fold[site]
            by_class = grouped(shuffled(holding.train, random_stream("labelled", number)), lambda u: u.emotion)
            labelled = [u for takes in by_class.values() for u in takes[:LABELS_A_CLASS]]
            blank = {u.id: replace(u, emotion="") for u in holding.train}
            rest = [u for name, u in blank.items() if name not in {u.id for u in labelled}]
            given = {
                "unlabelled": [*blank.values()],
                "labelled": labelled,
                "both": labelled + rest,
                "unadapted": labelled,
            }
            for name, takes in given.items():
                corpus, used = manifest(out, takes, holding.test), here / f"model-{name}"
                if name != "unadapted":
                    api.adapt(model, used, study(here, corpus))
                run = api.evaluate(model if name == "unadapted" else used, study(here / name, corpus))
                rows.append((site, name, run.score("model")))
            corpus = manifest(out, labelled, holding.test)
            rows.append(
                (
                    site,
                    "alone",
                    api.simulate(study(here / "alone", corpus, "arms=[local]", "refit=false")).score("local"),
                )
            )
    return pd.DataFrame(rows, columns=["site", "model", "uar"]).pivot_table("uar", "model", "site")


def main() -> None:
    task, sites, out = {"small": small, "adapt": adapt}[sys.argv[1]], sys.argv[2], Path(sys.argv[3]).absolute()
    whole = study(out, ["dataset=sites", f"dataset.root={sites}"], "split.folds=3")
    listing = prepare_corpus(whole, Workspace(whole.cache_dir.expanduser().resolve(), "cpu"))
    table = task(make_folds(whole.dataset, listing.utterances, whole.split, whole.partition, 1, whole.seeds[0]), out)
    print((100 * table.assign(mean=table.mean(axis=1))).round(1).to_string())


if __name__ == "__main__":
    main()
