"""The sections on what federation gained, per branch and per client."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fl_aver.report.blocks import GAIN_FORMATS, GAIN_TITLES, MOST_ROWS, Figure, Section, Table, titled
from fl_aver.report.panels import ARM_STYLES, Plot, Rows, Series
from fl_aver.report.svg import Panel, Style
from fl_aver.results.gains import paired_gain
from fl_aver.results.run import Gain, Run
from fl_aver.results.scores import METRICS
from fl_aver.results.wording import (
    ARM_TITLES,
    METRIC_TITLES,
    NOT_FEDERATED,
    branch_title,
    client_title,
    gain_with_interval,
    per_client,
)


def gain_rows(title: str, names: list[str], gains: Sequence[Gain | str], lanes: int = 1) -> Rows:
    """A row that has no gain has words instead."""
    known = [(one.gain, one.low, one.high) if isinstance(one, Gain) else [np.nan] * 3 for one in gains]
    gain, low, high = 100 * np.array(known).T
    notes = [gain_with_interval(one) if isinstance(one, Gain) else one for one in gains]
    return Rows(
        title, [Series("", gain, np.arange(len(names)), Style(), low, high)], "UAR points", 0, names, notes, lanes
    )


def _scores_and_gains(run: Run, names: list[str], scores: pd.DataFrame, gains: list[Gain | str]) -> list[Panel]:
    arms = [Series(ARM_TITLES[arm], 100 * scores[arm], np.arange(len(names)), ARM_STYLES[arm]) for arm in run.arms]
    panels: list[Panel] = [Rows("Test score", arms, "UAR (%)", names=names)]
    if any(isinstance(gain, Gain) for gain in gains):
        panels.append(gain_rows("Gain over training alone", names, gains, len(arms)))
    return panels


def by_branch(run: Run) -> Section:
    scores = run.scores.pivot(index="branch", columns="arm", values="uar").loc[run.branches]
    gains = [NOT_FEDERATED if run.is_never_federated(name) else run.gain(branch=name) or "" for name in run.branches]
    panels = _scores_and_gains(run, list(map(branch_title, run.branches)), scores, gains)
    caption = "Each modality and fusion, as the mean over clients and seeds."
    caption += " Bars are paired 95% intervals." * (len(panels) > 1)
    table = _with_windows(run, run.scores, ["branch", "arm"])
    return Section(
        "Branches and fusion",
        [
            Figure("branches", caption, panels, 2),
            Table(
                "scores", "Test scores in %. Accuracy is per utterance, after its windows have voted.", table, keys=2
            ),
            _differences(run),
        ],
    )


def _differences(run: Run) -> Table:
    gains = run.gains.assign(metric=run.gains["metric"].map(METRIC_TITLES))
    against_alone = (gains["arm"] == "federated") & (gains["baseline"] == "local")
    unshared = against_alone & gains["branch"].isin(list(filter(run.is_never_federated, run.branches)))
    notes = np.select([unshared, gains["low"] == gains["high"]], [NOT_FEDERATED, "same model"], "")
    gains.loc[notes != "", ["low", "high"]] = np.nan
    table = titled(gains[["branch", "arm", "baseline", "metric", *GAIN_TITLES]], GAIN_TITLES)
    table = table.assign(Note=notes) if any(notes) else table
    return Table("gains", "Differences between arms, in points.", table, GAIN_FORMATS, folded=True, keys=4)


def _with_windows(run: Run, scores: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    if run.windows.empty:
        return titled(scores[[*keys, *METRICS]], METRIC_TITLES)
    sums = run.windows.groupby(["branch", "arm", "client", "seed"])[["correct", "windows"]].sum()
    shares = (sums["correct"] / sums["windows"]).groupby(keys).mean().reset_index(name="window")
    table = scores.merge(shares, on=keys, how="left")[[*keys, "window", *METRICS]]
    return titled(table, {"window": "Accuracy per window", **METRIC_TITLES})


def _client_gain(run: Run, client: str) -> Gain | str:
    if run.is_never_federated("fused"):
        return NOT_FEDERATED
    if stated := run.gain(site=client):
        return stated
    own = run.decisions[(run.decisions["branch"] == "fused") & (run.decisions["client"] == client)]
    random = any((arm, "fused") in run.randomly_trained for arm in ("federated", "local"))
    rows = paired_gain(own, len(run.classes), "federated", "local", random)
    return next((Gain.of(row) for row in rows if row["metric"] == "uar"), "")


def by_client(run: Run) -> Section:
    scores = per_client(run)
    own_tests = bool(run.protocol.get("own_test_sets"))
    if len(scores) <= MOST_ROWS:
        gains = [_client_gain(run, client) for client in scores.index]
        panels = _scores_and_gains(run, list(map(client_title, scores.index)), scores, gains)
        whose = "site's fused result, on its own people and labels" if own_tests else "client's fused result"
        caption = f"Each {whose}."
        caption += " Its 95% interval rests on its own test speakers, and needs two or more." * (len(panels) > 1)
        if any(isinstance(gain, Gain) and gain.has_interval for gain in gains):
            ends = [(gain.low, gain.high) if isinstance(gain, Gain) else (np.nan, np.nan) for gain in gains]
            scores = scores.join(pd.DataFrame(ends, scores.index, ["low", "high"]))
    else:
        rank = np.arange(1, len(scores) + 1)
        curves = [
            Series(ARM_TITLES[arm], rank, 100 * np.sort(scores[arm]), ARM_STYLES[arm], joined=True) for arm in run.arms
        ]
        panels = [Plot("Test UAR (%)", curves, "Clients, from the lowest score")]
        if "gain" in scores:
            curve = Series("", rank, 100 * np.sort(scores["gain"]), Style(), joined=True)
            panels.append(Plot("Gain over training alone (UAR points)", [curve], "Clients, from the least gain", 0))
        caption = f"The fused results of all {len(scores):,} clients, each curve sorted on its own."

    titles = {name: (ARM_TITLES | GAIN_TITLES)[name] for name in scores}
    ranked = scores.sort_values("gain", kind="stable") if "gain" in scores else scores
    order = ", from the client that gains least" if "gain" in scores else ""
    keys = ["client", "branch", "arm"]
    every = pd.MultiIndex.from_product([run.clients, run.branches, run.arms], names=keys)
    detail = run.client_scores.groupby(keys)[METRICS].mean().reindex(every).dropna().reset_index()
    return Section(
        "Sites" if own_tests else "Clients",
        [
            Figure("clients", caption, panels, 2),
            Table(
                "clients",
                f"Fused test UAR in %{order}.",
                titled(ranked.reset_index(), titles),
                GAIN_FORMATS,
                most_shown=MOST_ROWS,
            ),
            Table(
                "client-scores",
                "Test scores per client and branch, in %.",
                _with_windows(run, detail, keys),
                folded=True,
                keys=3,
            ),
        ],
    )
