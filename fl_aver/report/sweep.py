"""The report over several runs: how they differ, how they learnt, and each varied setting against their scores."""

from collections.abc import Sequence
from dataclasses import astuple

import pandas as pd

from fl_aver.report import setting_figures
from fl_aver.report.blocks import GAIN_FORMATS, GAIN_TITLES, MOST_ROWS, Figure, Report, Section, Table
from fl_aver.report.gain_sections import gain_rows
from fl_aver.report.panels import Plot, Series, nth_style
from fl_aver.results import wording
from fl_aver.results.comparison import all_caveats, choice, compare, outcome, run_settings, varied_settings
from fl_aver.results.differences import Comparison, comparisons
from fl_aver.results.run import Run
from fl_aver.results.scores import in_order
from fl_aver.results.setup import guarantee, setup_line
from fl_aver.results.sweep_folder import failed_jobs
from fl_aver.results.verdict import Verdict, verdict

_LONGEST_TAG = 3
_CURVES = {"validation_score": ("validation score (%)", 100), "loss": ("training loss", 1)}


def comparison_report(runs: Sequence[Run]) -> Report:
    table, found, failed = compare(runs), comparisons(runs), failed_jobs(runs)
    names = list(table["run"])
    # What stands beside a run's marks in the charts.
    tags = names if max(map(len, names)) <= _LONGEST_TAG else [f"#{number}" for number in range(1, len(runs) + 1)]
    titles = [
        f"{tag}: {chosen or name}"
        for tag, name, chosen in zip(tags, names, run_settings(runs, short=True), strict=True)
    ]
    best, pick = choice(runs)
    headline, *details = [*outcome(runs, found), pick] if found else [pick, *outcome(runs, found)]
    if best is not None and runs[best].gain():
        details.append(f"In run {names[best]}: {verdict(runs[best]).headline}")
    details += filter(None, [_federation(runs)])
    if failed:
        details.insert(
            0, f"{wording.counted(len(failed), 'job')} failed: {wording.listed([job.run for job in failed])}."
        )
    failures = pd.DataFrame(map(astuple, failed), columns=["Job", "Settings", "Reason"])
    protocols = wording.listed(list(dict.fromkeys(wording.protocol_line(run, sizes=False) for run in runs)), 4)
    return Report(
        title=f"Comparison of {wording.counted(len(runs), 'run')}",
        study=f"{protocols}. {setup_line(runs)}",
        classes=list(dict.fromkeys(name for run in runs for name in run.classes)),
        verdict=Verdict(headline, details),
        highlights=[],
        caveats=all_caveats(runs),
        sections=[
            Section("Failed jobs", [Table("failed", "Jobs without a result.", failures)]),
            Section("Differences", _differences(found, names, titles, run_settings(runs))),
            Section("Runs", [_runs(runs, table, tags, best)]),
            Section("Learning", _learning(runs, titles)),
            Section("Privacy", setting_figures.privacy(runs, table, tags)),
            Section("Settings", setting_figures.settings(runs, table, tags)),
        ],
        facts={
            f"Run {name}": " ".join(filter(None, [f"{wording.protocol_line(run)}.", setup_line([run]), guarantee(run)]))
            for name, run in zip(names, runs, strict=True)
        },
    )


def _federation(runs: Sequence[Run]) -> str | None:
    directions = [gain.direction for run in runs if (gain := run.gain())]
    if not directions:
        return None
    noise = " Under privacy noise a loss may be the noise's." if any(run.epsilon for run in runs) else ""
    return (
        f"Of {wording.counted(len(directions), 'run')} with both arms, the federated model clearly beats"
        f" training alone in {directions.count(1)} and clearly loses in {directions.count(-1)}, each by its"
        f" own interval.{noise}"
    )


def _differences(
    found: Sequence[Comparison], names: list[str], titles: list[str], settings: list[str]
) -> list[Figure | Table]:
    caption = "Each run's fused test UAR minus its baseline's, on the same utterances, in points."
    if len(found) > 1:
        caption += f" The intervals are widened so that all {len(found)} hold at once with 95%."
    panels = []
    for baseline in dict.fromkeys(one.baseline for one in found):
        own = [one for one in found if one.baseline == baseline][:MOST_ROWS]
        panels.append(
            gain_rows(f"Against run {titles[baseline]}", [titles[one.run] for one in own], [one.gain for one in own])
        )
    some = f" At most {MOST_ROWS} runs are drawn against a baseline." if len(found) > MOST_ROWS else ""
    rows = [
        (names[one.run], settings[one.run], names[one.baseline], *(100 * end for end in astuple(one.gain)[:3]))
        for one in found
    ]
    frame = pd.DataFrame(rows, columns=["Run", "Settings", "Baseline", *GAIN_TITLES.values()])
    return [Figure("differences", caption + some, panels, 2), Table("differences", caption, frame, GAIN_FORMATS)]


def _runs(runs: Sequence[Run], table: pd.DataFrame, tags: list[str], best: int | None) -> Table:
    keys = list(varied_settings(runs))
    shares = {name: title for name, (title, _) in setting_figures.SCORES.items()} | {"accuracy": "Test accuracy"}
    others = {name: title for name, (title, _) in setting_figures.TIMES.items()}
    others |= {"epsilon": "Epsilon", "membership_auc": "Membership AUC"}
    arms = [wording.ARM_TITLES.get(str(run.main_arm), wording.MISSING) for run in runs]
    columns = {"Run": table["run"]} | ({} if tags == list(table["run"]) else {"Mark": tags})
    columns |= {key: _numbers_if_all(table[key]) for key in keys} | ({"Arm": arms} if len(set(arms)) > 1 else {})
    columns |= {title: 100 * table[name] for name, title in (shares | GAIN_TITLES).items()}
    columns |= {title: table[name] for name, title in others.items()}
    gains = ", and UAR gains over training alone" if table["gain"].notna().any() else ""
    caption = (
        f"Fused scores in %{f', {arms[0].lower()}' if len(set(arms)) == 1 else ''}{gains}."
        " A job that reuses trainings is quick; the training time counts them in full, summed over arms and clients."
    )
    formats = {**GAIN_FORMATS, **dict.fromkeys([*keys, "Epsilon"], "g"), "Membership AUC": ".3f"}
    frame, links = pd.DataFrame(columns).dropna(axis=1, how="all"), [run.folder / "report.html" for run in runs]
    return Table("comparison", caption, frame, formats, marked=best, links=links)


def _numbers_if_all(shown: pd.Series) -> pd.Series:
    """Names such as `007` are no numbers, since they would not be written back the same."""
    numbers = pd.to_numeric(shown, errors="coerce")
    return numbers if (numbers.map("{:g}".format) == shown).all() else shown


def _curves(run: Run) -> pd.DataFrame:
    """The main arm's learning curves, with the megabytes that all clients have sent by then in one training."""
    rounds = run.rounds[run.rounds["arm"] == run.main_arm]
    sent = rounds.groupby(["branch", "round", "seed", "fold"])["bytes_sent"].sum().groupby(["branch", "round"]).mean()
    curves = run.learning_curves[run.learning_curves["arm"] == run.main_arm]
    return curves.join((sent.groupby("branch").cumsum() / 1e6).rename("sent"), on=["branch", "round"])


def _learning(runs: Sequence[Run], titles: list[str]) -> list[Figure]:
    curves, panels = list(map(_curves, runs)), []
    for branch in in_order(branch for one in curves for branch in one["branch"]):
        own = [one[one["branch"] == branch] for one in curves]
        for column, (title, scale) in _CURVES.items():
            for across, label in (("round", "Round"), ("sent", "Sent by all clients (MB)")):
                series = [
                    Series(name, one[across], scale * one[column], nth_style(number), joined=True, size=0.7)
                    for number, (name, one) in enumerate(zip(titles, own, strict=True))
                    if one[across].sum() and one[column].notna().any()
                ]
                if series:
                    panels.append(Plot(f"{wording.branch_title(branch)}: {title}", series, label))
    caption = "Each run's learning curves against rounds and bytes sent: the mean over clients, folds and seeds."
    return [Figure("learning", caption, panels, 2)]
