"""Plain words on a real study: what it will send and who can learn what, and what its reports must add."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fl_aver.deploy.rules import Rules
from fl_aver.deploy.terms import Slot, trainings_per_branch
from fl_aver.federation.protection.differential import DifferentialPrivacy
from fl_aver.study.config import Study


def notice(study: Study, rules: Rules) -> str:
    sections = {"What this study will send": _sent(study, rules), "Who can learn what": _learnt(study, rules)}
    return "\n".join("\n  - ".join([f"{title}:", *lines]) for title, lines in sections.items())


def _sent(study: Study, rules: Rules) -> Iterator[str]:
    yield "No recording, file name or speaker's name."
    for name, branch in (study.branches | study.fusion.branches(study.branches)).items():
        if not branch.federates or "federated" not in study.arms:
            yield f"{name}: nothing. That model is trained here alone."
        elif study.privacy.conceals:
            yield f"{name}: sums of your takes' features and gradients, with noise added."
        elif branch.descends:
            yield (
                f"{name}: how your takes change the shared weights in each round, with their number, their loss and "
                "validation scores; and any sums of their features that the network needs first."
            )
        else:
            yield f"{name}: for each emotion, the number and the sum of your takes' features; and how those vary."
    if study.privacy.conceals:
        yield "Unmasked: the name of your corpus's reader. No score, and nothing else that depends on your recordings."
        return
    yield "Unmasked: the name of your corpus's reader, and which standard emotions and modalities you hold."
    if rules.share_counts:
        yield "Unmasked, at the end: your scores, gains and confusion counts. `share_counts: false` keeps them here."


def _learnt(study: Study, rules: Rules) -> Iterator[str]:
    privacy = study.privacy
    if privacy.masks:
        yield (
            f"The sums leave masked. The coordinator and the other sites see totals over up to "
            f"{study.federation.clients} sites. Your part shows if you alone hold an emotion or add takes to it in a "
            "refit, if the other sites collude or only one of them is left, or if the coordinator repeats the study "
            "without you."
        )
        solved = any(branch.federates and not branch.descends for branch in study.branches.values())
        if solved and not privacy.conceals:
            yield "For an emotion that few other sites hold, the totals show your site's mean features."
    else:
        yield "The sums leave UNMASKED, as your rules allow. The coordinator sees yours, and the sites see totals."
    if isinstance(privacy, DifferentialPrivacy):
        models = trainings_per_branch(study)
        yield (
            f"Noise limits what they can learn of any one {privacy.unit}: epsilon {privacy.epsilon:g} for each of "
            f"{models} model(s)." + " That relies on the other sites adding their share of it." * privacy.shares_noise
        )
        return
    yield (
        "Whoever sees sums or the model can test whether a recording or speaker that they know took part, and may "
        "rebuild features. Only privacy=dp bounds that."
    )
    if (fewest := rules.fewest_utterances) > 1:
        yield f"No sum, and no difference of sums over emotions, folds, seeds or studies, holds under {fewest} takes."
    else:
        yield "A sum may be a single take's features, since your rules set fewest_utterances to 1."


def shared_caveats(study: Study, alone: Sequence[Slot]) -> Iterator[str]:
    """For the coordinator's report and each site's."""
    for name, count in Counter(name for *_, name in alone).items():
        total = trainings_per_branch(study)
        where = f" in {count} of {total} trainings" if count < total else ""
        yield f"Too few sites could share {name}{where}, so each trained that alone, in the federated arm too."
    if "federated" in study.arms and study.federation.clients > 1:
        yield (
            "Sites do not compare their recordings. If two hold the same takes or speakers, the federated model has "
            "trained on what the other tests on, and the gain is too high."
        )
