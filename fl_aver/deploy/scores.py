"""All that a coordinator learns of how a site's models did, and what it makes of that."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from fl_aver.results.run import Run
from fl_aver.results.scores import BRANCHES, METRICS
from fl_aver.settings import Share, Whole, plain, settings

Branch = Annotated[str, Field(pattern=f"^({'|'.join(BRANCHES)})$")]
Difference = Annotated[float, Field(ge=-1, le=1)]


@settings
class Score:
    seed: int
    arm: Literal["local", "federated"]
    branch: Branch
    accuracy: Share
    uar: Share
    f1: Share
    # A row for each true class and a column for each predicted one, summed over the folds. Empty if withheld.
    confusion: tuple[tuple[Annotated[int, Field(ge=0, le=10**9)], ...], ...] = ()


@settings
class Gain:
    """Federated minus alone, with its interval over the site's own speakers."""

    branch: Branch
    metric: Literal["accuracy", "uar", "f1"]
    gain: Difference
    low: Difference | None
    high: Difference | None
    clusters: Whole


@settings
class SiteScores:
    scores: tuple[Score, ...] = ()
    gains: tuple[Gain, ...] = ()

    def check(self, classes: Sequence[str], seeds: Sequence[int]) -> None:
        keys = {(score.seed, score.arm, score.branch) for score in self.scores}
        shapes = {np.shape(score.confusion) for score in self.scores} - {(0,), (len(classes),) * 2}
        if shapes or len(keys) < len(self.scores) or any(seed not in seeds for seed, *_ in keys):
            raise ValueError("not the scores of this study")


def scores_of(run: Run, fewest: int, with_counts: bool) -> dict[str, Any]:
    """No score of under `fewest` test takes, and no counts at all if any class has so few."""
    size, keys = len(run.classes), ["seed", "arm", "branch"]
    tables = {}
    for key, rows in run.decisions.groupby(keys, observed=True):
        tables[key] = np.bincount(rows["label"] * size + rows["predicted"], minlength=size**2).reshape(size, size)
    small = {branch for (*_, branch), table in tables.items() if table.sum() < fewest}
    tables = {key: table for key, table in tables.items() if key[2] not in small}
    with_counts &= not any(0 < takes < fewest for table in tables.values() for takes in table.sum(axis=1))
    scores = [
        Score(**row, confusion=tuple(map(tuple, tables[key].tolist())) if with_counts else ())
        for row in run.client_scores[keys + METRICS].to_dict("records")
        if (key := tuple(row[name] for name in keys)) in tables
    ]
    gains = [
        Gain(**{name: value for name, value in row.items() if name not in ("arm", "baseline")})
        for row in run.summary["gains"]
        if row["branch"] not in small
    ]
    return plain(SiteScores(scores=tuple(scores), gains=tuple(gains)))


def counts_table(sites: Mapping[str, SiteScores], classes: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {"seed": score.seed, "fold": 0, "arm": score.arm, "client": site, "branch": score.branch}
        | {"label": classes[label], "predicted": classes[predicted], "count": count}
        for site, sent in sites.items()
        for score in sent.scores
        for (label, predicted), count in np.ndenumerate(score.confusion)
    )


def summary_of(sites: Mapping[str, SiteScores]) -> dict[str, Any]:
    """The entries of summary.json that do not follow from the counts."""
    scores = [{"client": site, **vars(score)} for site, sent in sites.items() for score in sent.scores]
    confusions = [score.pop("confusion") for score in scores]
    arms = {"arm": "federated", "baseline": "local"}
    gains = [{"client": site, **arms, **vars(gain)} for site, sent in sites.items() for gain in sent.gains]
    summary = {"site_scores": scores, "site_gains": gains}
    if gains and not all(confusions):
        by_kind = pd.DataFrame(gains).groupby(["branch", "metric"], sort=False)
        summary["gains"] = [{**arms, "branch": b, "metric": m, **_mean_gain(rows)} for (b, m), rows in by_kind]
    return summary


def _mean_gain(sites: pd.DataFrame) -> dict[str, Any]:
    """Student's interval over the sites, and never narrower than their own intervals allow."""
    from scipy.special import stdtrit

    gain, count = sites["gain"].mean(), len(sites)
    own = (sites["high"].astype(float) - sites["low"].astype(float)) / 2
    width = np.fmax(stdtrit(count - 1, 0.975) * sites["gain"].sem(), np.sqrt((own**2).mean() / count))
    return {"gain": gain, "low": max(gain - width, -1), "high": min(gain + width, 1), "clusters": count}
