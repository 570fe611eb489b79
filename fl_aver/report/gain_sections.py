"""The sections on what federation gained, per branch and per client."""

import numpy as np
import pandas as pd

from fl_aver.report.blocks import GAIN_FORMATS, GAIN_TITLES, MOST_ROWS, Figure, Section, Table, titled
from fl_aver.report.panels import ARM_STYLES, Plot, Rows, Series
from fl_aver.report.svg import Panel, Style
from fl_aver.results.gains import paired_gain
from fl_aver.results.run import Gain, Run
from fl_aver.results.scores import METRICS
from fl_aver.results.wording import ARM_TITLES, METRIC_TITLES, branch_title, client_title, interval, per_client, points


def _scores_and_gains(run: Run, names: list[str], scores: pd.DataFrame, gains: list[Gain | None]) -> list[Panel]:
    rows = np.arange(len(names))
    arms = [Series(ARM_TITLES[arm], 100 * scores[arm], rows, ARM_STYLES[arm]) for arm in run.arms]
    panels: list[Panel] = [Rows("Test score", arms, "UAR (%)", names=names)]
    if any(gains):
        gain, low, high = 100 * np.array([(one.gain, one.low, one.high) if one else [np.nan] * 3 for one in gains]).T
        notes = [f"{points(one.gain)} ({interval(one)})" if one else "" for one in gains]
        series = [Series("", gain, rows, Style(), low, high)]
        panels.append(Rows("Gain over training alone", series, "UAR points", 0, names, notes))
    return panels


def by_branch(run: Run) -> Section:
    scores = run.scores.pivot(index="branch", columns="arm", values="uar").loc[run.branches]
    gains = [run.gain(branch=branch) for branch in run.branches]
    panels = _scores_and_gains(run, list(map(branch_title, run.branches)), scores, gains)
    caption = "Each modality and fusion, as the mean over clients and seeds. Bars are paired 95% intervals."
    table = _with_windows(run, run.scores, ["branch", "arm"])
    differences = run.gains.assign(metric=run.gains["metric"].map(METRIC_TITLES))
    differences = titled(differences[["branch", "arm", "baseline", "metric", *GAIN_TITLES]], GAIN_TITLES)
    return Section(
        "Branches and fusion",
        [
            Figure("branches", caption, panels, 2),
            Table("scores", "Test scores in %. Accuracy is per utterance, after its windows have voted.", table),
            Table("gains", "Every arm against every other, in points.", differences, GAIN_FORMATS, folded=True),
        ],
    )


def _with_windows(run: Run, scores: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    if run.windows.empty:
        return titled(scores[[*keys, *METRICS]], METRIC_TITLES)
    sums = run.windows.groupby(["branch", "arm", "client", "seed"])[["correct", "windows"]].sum()
    shares = (sums["correct"] / sums["windows"]).groupby(keys).mean().reset_index(name="window")
    table = scores.merge(shares, on=keys, how="left")[[*keys, "window", *METRICS]]
    return titled(table, {"window": "Accuracy per window", **METRIC_TITLES})


def _client_gain(run: Run, client: str) -> Gain | None:
    if "site_gains" in run.summary:
        return run.gain(site=client)
    own = run.decisions[(run.decisions["branch"] == "fused") & (run.decisions["client"] == client)]
    rows = paired_gain(own, len(run.classes), "federated", "local")
    return next((Gain.of(row) for row in rows if row["metric"] == "uar"), None)


def by_client(run: Run) -> Section:
    scores = per_client(run)
    if len(scores) <= MOST_ROWS:
        gains = [_client_gain(run, client) for client in scores.index]
        panels = _scores_and_gains(run, list(map(client_title, scores.index)), scores, gains)
        caption = "Each client's fused result. Its 95% interval rests on its own test speakers, and needs two or more."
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
        "Clients",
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
            ),
        ],
    )
