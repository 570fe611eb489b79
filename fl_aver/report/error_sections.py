"""The sections on which emotions are mistaken, and on whether probabilities mean what they say."""

import numpy as np
import pandas as pd

from fl_aver.report.blocks import WHOLE, Figure, Section, Table, titled
from fl_aver.report.panels import ARM_STYLES, Heatmap, Plot, Series, heatmap_columns
from fl_aver.results.run import Run
from fl_aver.results.scores import emotion_scores
from fl_aver.results.wording import ARM_TITLES, branch_title, client_title

_RATES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
_MOST_MATRICES, _MOST_CLASSES = 9, 64
_BINS, _FEWEST_IN_BIN = 10, 5


def _confusions(run: Run, decisions: pd.DataFrame, key: str, titles: dict[str, str]) -> list[Heatmap]:
    if len(run.classes) > _MOST_CLASSES:
        return []  # Nobody could read the cells, and their number grows with the square.
    panels = []
    for name, title in titles.items():
        own = decisions[decisions[key] == name]
        counts = np.zeros((len(run.classes),) * 2)
        np.add.at(counts, (own["label"], own["predicted"]), own["count"])
        with np.errstate(invalid="ignore"):
            shares = 100 * counts / counts.sum(axis=1, keepdims=True)
        if len(own):
            panels.append(Heatmap(title, shares, run.classes, run.classes, 100, "True", "Predicted, in % of the row"))
    return panels


def by_emotion(run: Run) -> Section:
    decisions, arm = run.decisions, ARM_TITLES[str(run.main_arm)].lower()
    fused, main = decisions["branch"] == "fused", decisions["arm"] == run.main_arm
    arms = _confusions(run, decisions[fused], "arm", {name: ARM_TITLES[name] for name in run.arms})
    branches = _confusions(run, decisions[main], "branch", {name: branch_title(name) for name in run.branches})
    few = run.clients if 1 < len(run.clients) <= _MOST_MATRICES else []
    clients = _confusions(run, decisions[fused & main], "client", {name: client_title(name) for name in few})
    columns = heatmap_columns(run.classes)

    pooled = emotion_scores(decisions[fused], run.classes, ["arm"]).pivot(index="emotion", columns="arm")
    table = pd.DataFrame({"Emotion": run.classes})
    for rate, title in _RATES.items():
        for name in (name for name in run.arms if name in pooled[rate]):
            table[f"{title}, {ARM_TITLES[name].lower()}"] = 100 * pooled[rate, name].loc[run.classes].to_numpy()
    detail = titled(run.emotion_scores[["client", "branch", "arm", "emotion", *_RATES]], _RATES)
    detail = detail.sort_values("Client", key=pd.Index(run.clients).get_indexer, kind="stable")
    caption = (
        "Confusion of the fused decisions, pooled over clients and seeds. Rows are true emotions, in % of the row."
    )
    return Section(
        "Emotions",
        [
            Figure("confusion", caption, arms, columns),
            Table("emotions", "Fused scores per emotion in %, pooled over clients and seeds.", table),
            Figure("confusion-branches", f"Confusion per branch, {arm}.", branches, columns, folded=True),
            Figure("confusion-clients", f"Confusion per client, fused and {arm}.", clients, columns, folded=True),
            Table("client-emotions", "Scores per client, branch and emotion, in %.", detail, folded=True, keys=4),
        ],
    )


def reliability(decisions: pd.DataFrame) -> pd.DataFrame:
    """Per band of confidence: the mean confidence, the share that is right, and the number of decisions."""
    confidence = decisions["confidence"].to_numpy(float)
    band = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    size = np.bincount(band)
    right = (decisions["label"] == decisions["predicted"]).to_numpy()
    sums = {"confidence": np.bincount(band, confidence), "right": np.bincount(band, right)}
    return pd.DataFrame({name: total / np.maximum(size, 1) for name, total in sums.items()} | {"size": size})


def calibration(run: Run) -> Section:
    known = run.decisions.dropna(subset="confidence")
    groups = dict(iter(known.groupby(["branch", "arm"], observed=True)))
    panels, rows = [], []
    for branch in run.branches:
        curves = []
        for arm in (arm for arm in run.arms if (branch, arm) in groups):
            bands = reliability(groups[branch, arm])
            confidence, right, size = bands.to_numpy().T
            means = (np.average(values, weights=size) for values in (confidence, right, np.abs(confidence - right)))
            rows.append((branch, arm, size.sum(), *means))
            drawn = size >= _FEWEST_IN_BIN
            curves.append(
                Series(
                    ARM_TITLES[arm], 100 * confidence[drawn], 100 * right[drawn], ARM_STYLES[arm], joined=True, size=0.8
                )
            )
        if curves:
            panels.append(
                Plot(f"{branch_title(branch)}: accuracy (%)", curves, "Confidence (%)", include=(0, 100), diagonal=True)
            )
    titles = {"confidence": "Mean confidence", "right": "Accuracy", "error": "Calibration error"}
    table = titled(pd.DataFrame(rows, columns=["branch", "arm", "decisions", *titles]), titles)
    caption = (
        "How often a decision is right, against the probability given to it. Below the diagonal a model is too sure."
        f" Bands with under {_FEWEST_IN_BIN} decisions are left out."
    )
    return Section(
        "Calibration",
        [
            Figure("calibration", caption, panels),
            Table(
                "calibration",
                f"Expected calibration error over {_BINS} bands, in %.",
                table,
                {"Decisions": WHOLE},
                folded=True,
                keys=2,
            ),
        ],
    )
