"""The answer to a study's question, in a headline and a few sentences."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from fl_aver.results.run import Gain, Run
from fl_aver.results.setup import conditions
from fl_aver.results.wording import (
    ARM_TITLES,
    branch_title,
    client_title,
    counted,
    interval,
    listed,
    per_client,
    percent,
    points,
)


@dataclass(frozen=True)
class Verdict:
    headline: str
    details: list[str]
    direction: int = 0  # 1 or -1 where the interval excludes zero.


def verdict(run: Run) -> Verdict:
    if not run.arms:
        why = " Under this privacy setting they stay at the sites." if run.summary.get("privacy") else ""
        return Verdict("This run holds no test scores.", [f"Each site's own report has its scores.{why}"])
    if run.arms == ["model"]:
        uar, accuracy_alone = (percent(run.score("model", metric=metric)) for metric in ("uar", "accuracy"))
        return Verdict(f"The saved model scores a UAR of {uar}%, and an accuracy of {accuracy_alone}%.", _per_site(run))
    gain, accuracy = run.gain(), run.gain(metric="accuracy")
    if gain is None or accuracy is None:
        scores = ", ".join(f"{ARM_TITLES.get(arm, arm).lower()} {percent(run.score(arm))}%" for arm in run.arms)
        needs = "The gain from federation needs both the local and the federated arm."
        return Verdict(
            f"UAR: {scores}.", [*_reservations(run), *filter(None, [_noise_cost(run), _at_an_outsider(run)]), needs]
        )

    if run.is_never_federated("fused"):
        headline = (
            f"Nothing is federated in this study: each client trains alone, to a UAR of {percent(run.score('local'))}%."
        )
        return Verdict(headline, list(_reservations(run)))
    details = [
        _noise_cost(run),
        _losing_sites(run),
        *_reservations(run),
        f"UAR goes from {percent(run.score('local'))}% to {percent(run.score('local') + gain.gain)}%."
        f" Accuracy changes by {points(accuracy.gain)} points (interval: {interval(accuracy)}).",
        _never_federated(run),
        _distance_closed(run, gain),
        _least_gain(run),
        _at_an_outsider(run),
        _basis(run, gain),
    ]
    return Verdict(_headline(run, gain), [detail for detail in details if detail], gain.direction)


def _headline(run: Run, gain: Gain) -> str:
    change, size = f"changes UAR by {points(gain.gain)} points", f"{abs(100 * gain.gain):.1f} points of UAR"
    # Training alone has no noise, so a loss under noise is not the federation's.
    subject = f"federation with privacy noise (epsilon {run.epsilon:g})" if run.epsilon else "federation"
    alone = f"against training alone{', which has no noise' if run.epsilon else ''}"
    if gain.direction:
        helps, hurts = f"helps: it gains {size}", f"{'loses' if run.epsilon else 'hurts: it loses'} {size}"
        return (
            f"{subject.capitalize()} {helps if gain.direction > 0 else hurts} {alone} (95% interval {interval(gain)})."
        )
    if gain.has_interval:
        return f"No clear gain: {subject} {change} {alone}, and the 95% interval ({interval(gain)}) holds zero."
    return (
        f"{subject.capitalize()} {change} {alone}. The test data is too little for an interval, so this may be chance."
    )


def _noise_cost(run: Run) -> str | None:
    if failure := run.summary.get("without_noise_failure"):
        return f"The cost of the noise is unknown, because the same federation without it failed: {failure}"
    if not (twin := run.summary.get("without_noise")):
        return "This run does not tell the cost of the noise from the effect of federation." if run.epsilon else None
    cost = Gain.of(twin)
    alone = f", {points(twin['uar'] - run.score('local'))} points against training alone" if "local" in run.arms else ""
    return (
        f"The noise, with its clipping, costs {100 * cost.gain:z.1f} points of UAR (interval: {interval(cost)}):"
        f" the same federation without it scores {percent(twin['uar'])}%{alone}."
    )


def _per_site(run: Run) -> list[str]:
    scores = per_client(run)[run.main_arm].dropna()
    if len(scores) < 2:
        return []
    worst, best = (f"{percent(scores[site])}% at {client_title(site)}" for site in (scores.idxmin(), scores.idxmax()))
    return [f"That is the mean over {len(scores):,} sites, whose UAR runs from {worst} to {best}."]


def _never_federated(run: Run) -> str | None:
    kept = [branch_title(branch).lower() for branch in run.branches if run.is_never_federated(branch)]
    return f"Never federated: {listed(kept)}. Each client trains its own, the same in both arms." if kept else None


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
    ahead = f"{(gains > 1e-12).sum():,} of {len(gains):,} clients score higher than alone"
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
    if faults := conditions(run):
        yield f"These scores are under simulated conditions: {listed(faults)}."
    held = run.holdings
    by_site = bool(run.protocol.get("own_test_sets")) and held["client"].nunique() > 1
    for site, own in held.groupby("client", sort=False) if by_site else [("", held)]:
        where = f" at {client_title(str(site))}" if site else ""
        classes, tested = set(own["emotion"]), own[own["subset"] == "test"]
        if run.protocol.get("own_test_sets") and len(own) and (why := _why_no_gain(own)):
            yield f"{client_title(str(site)) or 'The site'} is left out of the gain: {why}."
            continue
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


def _why_no_gain(holdings: pd.DataFrame) -> str | None:
    subsets = set(holdings["subset"])
    if holdings["emotion"].nunique() == 1:
        return "it has only one label, which any model would get right"
    if "test" not in subsets:
        return "none of its recordings is tested"
    return None if "train" in subsets else "it is only tested, and has no model of its own to compare with"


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
    if seeds * folds > 1:
        return f"{basis}, {counted(folds, 'fold')} and {counted(seeds, 'seed')}."
    if not run.randomly_trained:
        return f"{basis} and one seed."
    if "assumed_luck" not in run.summary:
        return f"{basis} and one seed, so it leaves out the luck of training."
    return f"{basis} and one seed, so the luck of training is assumed. Measure it with seeds=[0,1,2,3,4]."
