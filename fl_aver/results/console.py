"""Results in the terminal."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fl_aver.results import wording
from fl_aver.results.comparison import (
    all_caveats,
    choice,
    compare,
    outcome,
    run_names,
    run_settings,
    short_keys,
    varied_settings,
)
from fl_aver.results.differences import Comparison, comparisons
from fl_aver.results.run import Run
from fl_aver.results.setup import guarantee, setup_line
from fl_aver.results.sweep_folder import failed_jobs
from fl_aver.results.verdict import verdict
from fl_aver.results.wording import ARM_TITLES, MISSING, NOT_FEDERATED, interval, percent, points

_MOST_CLIENTS = 8


def _text(words: object, style: str = "") -> Text:
    """Users' names are neither markup nor terminal commands."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(words)), style=style)


def _table(names: Iterable[str], numbers: Iterable[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in names:
        table.add_column(Text(name), overflow="fold")
    for name in numbers:
        table.add_column(name, justify="right", no_wrap=True)
    return table


def _scores(run: Run) -> Table:
    gains = run.gain() is not None
    arms = [ARM_TITLES.get(arm, arm) for arm in run.arms]
    table = _table(["Branch", "Client"], [*arms, *(["Gain", "95% interval"] if gains else [])])
    for branch in run.branches:
        clients = wording.per_client(run, branch)
        if len(clients) > _MOST_CLIENTS:
            ranked = clients.sort_values("gain" if gains else run.arms[-1], kind="stable", na_position="first")
            clients = ranked.iloc[[0, len(ranked) // 2, -1]]
            clients.index = [
                f"{rank}: {name}" for rank, name in zip(("least", "median", "most"), clients.index, strict=True)
            ]
        rows = [
            [
                str(name),
                *(percent(row[arm]) for arm in run.arms),
                *([points(row["gain"])] if gains else []),
                *([interval(own)] if (own := run.gain(branch=branch, site=str(name))) else []),
            ]
            for name, row in clients.iterrows()
            if len(run.clients) > 1
        ]
        gain = run.gain(branch=branch)
        mean = ["mean" if rows else run.clients[0], *(percent(run.score(arm, branch)) for arm in run.arms)]
        rows.append(mean + ([points(gain.gain), interval(gain)] if gain else []))
        if run.is_never_federated(branch):
            rows = [[*row[: 1 + len(arms)], MISSING, NOT_FEDERATED * (row is rows[-1])] for row in rows]
        for number, row in enumerate(rows):
            last = number == len(rows) - 1
            table.add_row(*map(_text, ["" if number else branch, *row]), style="bold" if last else "", end_section=last)
    return table


def print_run(run: Run) -> None:
    console = Console(highlight=False)
    console.print(_text(wording.protocol_line(run), "bold"))
    console.print(_text(f"Classes: {', '.join(run.classes)}"))
    console.print(_text(setup_line([run])))
    if run.arms:
        gain = "; gain is federated minus alone" if run.gain() else ""
        console.print(f"Test UAR (the mean of the classes' recalls) in %{gain}.")
        console.print("", _scores(run), "")
    answer = verdict(run)
    console.print(_text(answer.headline, "bold"))
    for detail in answer.details:
        console.print(_text(detail))
    if privacy := guarantee(run):
        console.print(_text(privacy))
    for caveat in wording.caveats(run):
        console.print(_text(caveat, "yellow"))


def _comparison(runs: Sequence[Run], rows: Sequence[Any], keys: list[str], best: int | None, apart: bool) -> Table:
    """The settings stand `apart` in a column each, or else in one column, on a line each."""
    headers = [name.replace("_", "\n") for name in short_keys(keys)]
    gains = ["Gain", "95% interval"] if any(run.gain() for run in runs) else []
    table = _table(["Run", *(headers if apart else ["Settings"])], ["Valid.\nUAR", "Test\nUAR", *gains, "Time\n(s)"])
    for index, (run, row) in enumerate(zip(runs, rows, strict=True)):
        gain = run.gain()
        listed = Text("\n").join(_text(f"{key}={row[key]}") for key in keys)
        settings = [_text(row[key]) for key in keys] if apart else [listed]
        gained = [points(row["gain"]), interval(gain) if gain else MISSING] if gains else []
        scores = [percent(row["validation"]), percent(row["uar"]), *gained, wording.duration(row["seconds"])]
        table.add_row(_text(row["run"]), *settings, *map(_text, scores), style="bold" if index == best else "")
    return table


def _differences(runs: Sequence[Run], found: Sequence[Comparison]) -> Table:
    names, settings = run_names(runs), run_settings(runs, short=True)
    table = _table(["Run", "Settings", "Baseline"], ["Difference", "95% interval"])
    for one in found:
        cells = names[one.run], settings[one.run], names[one.baseline], points(one.gain.gain), interval(one.gain)
        table.add_row(*map(_text, cells))
    return table


def print_comparison(runs: Sequence[Run]) -> None:
    console = Console(highlight=False)
    if not runs:
        console.print("No run has finished, so there is nothing to compare.")
        return
    for line in dict.fromkeys(map(wording.protocol_line, runs)):
        console.print(_text(line, "bold"))
    console.print(_text(setup_line(runs)))
    keys = list(varied_settings(runs))
    best, sentence = choice(runs)
    console.print(_text(f"Fused scores in %. Varied: {', '.join(keys) or 'nothing'}."))
    rows = compare(runs).to_dict("records")
    table = _comparison(runs, rows, keys, best, apart=True)
    if console.measure(table, options=console.options.update_width(console.width + 1)).maximum > console.width:
        table = _comparison(runs, rows, keys, best, apart=False)
    console.print("", table, "")
    if found := comparisons(runs):
        console.print("Test UAR against the baseline, in points. The intervals are paired, and hold all at once.")
        console.print("", _differences(runs, found), "")
    for line in (*outcome(runs, found), sentence):
        console.print(_text(line))
    for job in failed_jobs(runs):
        console.print(_text(job.sentence, "red"))
    for caveat in all_caveats(runs):
        console.print(_text(caveat, "yellow"))
