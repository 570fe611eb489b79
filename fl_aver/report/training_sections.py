"""The sections on what went into training: data, rounds, traffic and privacy."""

import pandas as pd

from fl_aver.report.blocks import MOST_ROWS, WHOLE, Figure, Section, Table, titled
from fl_aver.report.panels import ARM_STYLES, Heatmap, Plot, Series, heatmap_columns
from fl_aver.results.run import Run
from fl_aver.results.scores import in_order, naturally
from fl_aver.results.wording import ARM_TITLES, branch_title, client_title

_CURVES = {
    "loss": ("training loss", 1),
    "validation_loss": ("validation loss", 1),
    "validation_score": ("validation score (%)", 100),
}


def training(run: Run) -> Section:
    means = run.learning_curves
    panels = []
    for branch in in_order(means["branch"]):
        arms = dict(iter(means[means["branch"] == branch].groupby("arm")))
        for column, (title, scale) in _CURVES.items():
            curves = [
                Series(
                    ARM_TITLES[arm],
                    arms[arm]["round"],
                    scale * arms[arm][column],
                    ARM_STYLES[arm],
                    joined=True,
                    size=0.7,
                )
                for arm in in_order(arms)
            ]
            if means[column].notna().any():
                panels.append(Plot(f"{branch_title(branch)}: {title}", curves, "Round"))
    caption = "Learning curves: the mean over the clients, folds and seeds that trained in each round."
    columns = max(2, int(means[list(_CURVES)].notna().any().sum()))
    return Section("Training", [Figure("learning", caption, panels, columns), _costs(run)])


def _costs(run: Run) -> Table:
    rows = []
    for branch in in_order(run.rounds["branch"].unique()):
        arms = dict(iter(run.rounds[run.rounds["branch"] == branch].groupby("arm")))
        for arm in in_order(arms):
            rounds = arms[arm]
            sent = rounds.groupby(["seed", "fold", "client"])["bytes_sent"].sum(min_count=1) / 1e6
            seconds = rounds["seconds"].sum(min_count=1)
            rows.append(
                (
                    branch,
                    arm,
                    rounds["round"].max(),
                    seconds,
                    rounds["bytes_sent"].max() / 1e6,
                    sent.mean(),
                    sent.sum(min_count=1),
                )
            )
    sizes = ["Largest upload (MB)", "Sent per client (MB)", "Sent in all (MB)"]
    table = titled(pd.DataFrame(rows, columns=["branch", "arm", "rounds", "seconds", *sizes]), {})
    caption = (
        "Time and bytes sent. Seconds add up over clients, folds and seeds; a client's traffic is for one training."
    )
    if (table["Rounds"] == 0).any():
        caption += " Closed-form training exchanges statistics, and has no rounds."
    return Table("costs", caption, table, {"Rounds": WHOLE, **dict.fromkeys(sizes, ",.3f")}, keys=2)


def data(run: Run) -> Section:
    # A mean over seeds or folds would blur an uneven partition.
    holdings, panels = run.holdings[run.holdings.groupby(["seed", "fold"], sort=False).ngroup() == 0], []
    held = holdings.groupby(["subset", "client", "emotion"])["utterances"].sum()
    clients = naturally(holdings["client"].unique())
    names = list(map(client_title, clients[:MOST_ROWS]))
    for subset in (name for name in ("train", "validation", "test") if (holdings["subset"] == name).any()):
        grid = held[subset].unstack().reindex(index=clients[:MOST_ROWS], columns=run.classes).fillna(0).to_numpy()
        if grid.any():
            panels.append(
                Heatmap(subset.capitalize(), grid, names, run.classes, grid.max(), "Client", "Utterances per emotion")
            )
    some = f" These are the first {MOST_ROWS} of {len(clients):,} clients." if len(clients) > MOST_ROWS else ""
    caption = f"Who holds which emotions: utterances per client, in the first fold and seed.{some}"
    skipped = pd.DataFrame(run.summary.get("skipped") or [], columns=["path", "reason"])
    return Section(
        "Data",
        [
            Figure("holdings", caption, panels, min(max(2, len(panels)), heatmap_columns(run.classes))),
            Table(
                "holdings",
                "Utterances per client and emotion.",
                titled(held.reset_index(), {}),
                {"Utterances": WHOLE},
                folded=True,
                keys=3,
            ),
            _speakers(run),
            Table("skipped", f"Skipped files ({len(skipped):,}).", titled(skipped, {}), folded=True),
        ],
    )


def _speakers(run: Run) -> Table:
    held = run.speakers.groupby(["client", "seed"])["speaker"].agg(lambda names: ", ".join(naturally(names)))
    table = held.reset_index(name="speakers").astype({"seed": str})
    table = table.sort_values("client", key=pd.Index(naturally(table["client"])).get_indexer, kind="stable")
    folds = ", in any fold" if run.speakers["fold"].nunique() > 1 else ""
    return Table("speakers", f"The speakers that each client trains on{folds}.", titled(table, {}), folded=True, keys=2)


def membership(run: Run) -> Section:
    table = pd.DataFrame(run.summary.get("membership") or [], columns=["branch", "arm", "auc"]).astype({"auc": float})
    caption = "How well a membership test tells training utterances from others. An AUC of 0.5 is guessing."
    table = titled(table.rename(columns={"auc": "AUC"}), {})
    return Section("Privacy", [Table("membership", caption, table, {"AUC": ".3f"}, keys=2)])
