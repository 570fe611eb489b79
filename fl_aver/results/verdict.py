"""The answer to a study's question, in a headline and a few sentences."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from fl_aver.results.run import Gain, Run
from fl_aver.results.wording import ARM_TITLES, client_title, counted, interval, per_client, percent, points


@dataclass(frozen=True)
class Verdict:
    headline: str
    details: list[str]
    direction: int = 0  # 1 or -1 where the interval excludes zero.


def verdict(run: Run) -> Verdict:
    if not run.arms:
        why = " Under this privacy setting they stay at the sites." if run.summary.get("privacy") else ""
        return Verdict("This run holds no test scores.", [f"Each site's own report has its scores.{why}"])
    gain, accuracy = run.gain(), run.gain(metric="accuracy")
    if gain is None or accuracy is None:
        scores = ", ".join(f"{ARM_TITLES.get(arm, arm).lower()} {percent(run.score(arm))}%" for arm in run.arms)
        needs = "The gain from federation needs both the local and the federated arm."
        return Verdict(f"UAR: {scores}.", [*_reservations(run), *filter(None, [_at_an_outsider(run)]), needs])

    size = f"{abs(100 * gain.gain):.1f} points of UAR"
    direction = (gain.low > 0) - (gain.high < 0)
    if direction:
        headline = f"Federation {'helps: it gains' if direction > 0 else 'hurts: it loses'} {size}"
        headline += f" against training alone (95% interval {interval(gain)})."
    elif gain.has_interval:
        headline = f"No clear gain: federation changes UAR by {points(gain.gain)} points against training alone,"
        headline += f" and the 95% interval ({interval(gain)}) holds zero."
    else:
        headline = f"Federation changes UAR by {points(gain.gain)} points against training alone."
        headline += " The test data is too little for an interval, so this may be chance."
    details = [
        _losing_sites(run),
        *_reservations(run),
        f"UAR goes from {percent(run.score('local'))}% to {percent(run.score('federated'))}%."
        f" Accuracy changes by {points(accuracy.gain)} points (interval: {interval(accuracy)}).",
        _distance_closed(run, gain),
        _least_gain(run),
        _at_an_outsider(run),
        _basis(run, gain),
    ]
    return Verdict(headline, [detail for detail in details if detail], direction)


def _distance_closed(run: Run, gain: Gain) -> str | None:
    distance = run.gain("centralized", "local")
    if distance is None:
        return None
    training = "one model on all data" if run.protocol.get("own_test_sets") else "centralized training"
    pooled = f"{training} ({percent(run.score('centralized'))}%)"
    if distance.gain < 0.0005:
        return f"There is no distance to close: {pooled} is no better than training alone."
    share = gain.gain / distance.gain
    part = "none" if share <= 0 else "all" if share >= 1 else f"{share:.0%}"
    doubt = "" if distance.low > 0 or share <= 0 else ", though that distance may itself be chance"
    return f"Federation closes {part} of the distance to {pooled}{doubt}."


def _least_gain(run: Run) -> str | None:
    gains = per_client(run)["gain"].dropna()
    if len(gains) < 2:
        return None
    ahead = f"{(gains > 1e-12).sum():,} of {len(gains):,} clients gain"
    return f"{ahead}. The least gain is {points(gains.min())} points, at {client_title(str(gains.idxmin()))}."


def _losing_sites(run: Run) -> str | None:
    if not run.protocol.get("own_test_sets"):
        return None
    gains = per_client(run)["gain"].dropna()
    losses = []
    for site, gain in gains[gains <= -0.0005].sort_values(kind="stable").items():
        own = run.gain(site=str(site))
        doubt = f" (95% interval {interval(own)})" if own and own.has_interval else ""
        losses.append(f"{client_title(str(site))} loses {-100 * gain:.1f} points{doubt}")
    return f"Against training alone, {'; '.join(losses)}." if losses else None


def _reservations(run: Run) -> Iterator[str]:
    """What the scores leave out, or flatter."""
    held = run.holdings
    by_site = bool(run.protocol.get("own_test_sets")) and held["client"].nunique() > 1
    for site, own in held.groupby("client", sort=False) if by_site else [("", held)]:
        where = f" at {client_title(str(site))}" if site else ""
        classes, tested = set(own["emotion"]), own[own["subset"] == "test"]
        if untested := sorted(classes - set(tested["emotion"])):
            count = len(classes) - len(untested)
            yield (
                f"Only {count} of {len(classes)} classes {'was' if count == 1 else 'were'} tested{where}."
                f" The scores say nothing of {', '.join(untested)}."
            )
        trained = own[own["subset"] == "train"]
        if untrained := sorted({emotion for *_, emotion in _by_fold(tested) - _by_fold(trained)}):
            folds = " in some fold" if set(untrained) & set(trained["emotion"]) else ""
            yield f"Tested but not trained{where}{folds}, for want of takes: {', '.join(untrained)}."
    if heard := run.protocol.get("heard_test_speakers"):
        yield (
            f"The split has {counted(heard, 'speaker')} on both sides, in training and in test,"
            " so the scores are too high for new people."
        )


def _by_fold(holdings: pd.DataFrame) -> set[tuple[int, int, str]]:
    return set(zip(holdings["seed"], holdings["fold"], holdings["emotion"], strict=True))


def _at_an_outsider(run: Run) -> str | None:
    if "others" not in run.arms:
        return None
    gain = run.gain("others", "local")
    against = f", {points(gain.gain)} points against training alone (interval: {interval(gain)})" if gain else ""
    return f"At a client that took no part, the others' model scores {percent(run.score('others'))}%{against}."


def _basis(run: Run, gain: Gain) -> str | None:
    if not gain.has_interval:
        return None
    if run.predictions.empty:
        return f"Sites send only counts, so the interval is over the {gain.clusters:,} sites, not over their speakers."
    unit = "utterances" if (run.predictions["speaker"] == "").all() else "speakers"
    seeds, folds = (run.decisions[name].nunique() for name in ("seed", "fold"))
    basis = f"The interval rests on {gain.clusters:,} test {unit}"
    if seeds == folds == 1:
        return f"{basis} and one seed, so it leaves out the luck of training."
    return f"{basis}, {counted(folds, 'fold')} and {counted(seeds, 'seed')}."
