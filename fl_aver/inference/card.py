"""The model card of an export: its data, protocol, scores, licences and limits."""

import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from fl_aver.branches.joined import Joined
from fl_aver.inference.bundle import Bundle

CARD = "MODEL_CARD.md"

# As their pages on the Hugging Face hub state them.
_WEIGHT_LICENCES = {
    "openai/whisper-": "Apache-2.0",
    "timm/mobilenetv2_100.": "Apache-2.0; trained on ImageNet-1k, whose terms allow only non-commercial research",
    "sentence-transformers/all-MiniLM-": "Apache-2.0",
}
_LIMITS = """\
- It reads expression, not what a person feels. Most corpora are acted, and everyday speech is far harder.
- It always picks one of the classes above.
- The scores hold for people, languages, microphones and cameras like those of its corpus. Measure it on yours.
- It expects one person, facing the camera. Music or other sounds can pass for a voice.
- Use it on people only with their consent. Some laws restrict emotion recognition, as the EU's AI Act does at work
  and in education. Base no decision about a person on it."""


def model_card(bundle: Bundle) -> str:
    protocol = bundle.provenance["protocol"]
    sections = {
        "Model": _model(bundle),
        "Data and protocol": _data(protocol),
        "Scores": _scores(bundle.provenance),
        "Privacy": _privacy(bundle.provenance.get("privacy")),
        "Licences": _licences(bundle),
        "Limits": [*(f"- {_text(caveat)}" for caveat in protocol.get("caveats", ())), _LIMITS],
    }
    body = "".join(f"\n## {title}\n\n" + "\n".join(lines) + "\n" for title, lines in sections.items())
    return f"# Emotion recogniser trained on {_text(protocol['corpus'])}\n{body}"


def _model(bundle: Bundle) -> Iterator[str]:
    facts = bundle.provenance
    yield f"Exported by fl-aver {version('fl-aver')}. Use it with `fl-aver predict FOLDER FILE...`.\n"
    yield f"- Classes: {_text(', '.join(bundle.classes))}"
    branches = (f"{name} ({type(saved.branch).__name__})" for name, saved in bundle.branches.items())
    yield f"- Branches: {', '.join(branches)}"
    yield f"- Training: the {facts['arm']} arm, seed {facts['seed']}"
    yield f"- Recordings that it has seen: {_seen(facts)}"
    for adapted in facts.get("adapted", ()):
        yield f"- {_text(' '.join(adaptation_lines(adapted)))}"
    if facts.get("adapted"):
        yield "- The rest of this card is about the model before that. No privacy guarantee covers those recordings."
    calibrated = bundle.default_client in bundle.temperatures
    yield f"- Confidence: {'calibrated on training speakers who were held out' if calibrated else 'not calibrated'}"
    if bundle.personal:
        yield f"- Each client has its own model: {_text(', '.join(bundle.clients))}."
        yield f"  The default is {_text(bundle.default_client)}; `--client` chooses another."


def adaptation_lines(facts: dict[str, Any]) -> Iterator[str]:
    """What `fl-aver adapt` did, and whether it helped."""
    yield (
        f"Adapted to {facts['labelled']:,} labelled and {facts['unlabelled']:,} unlabelled recordings of "
        f"{facts['corpus']}, for the classes {', '.join(facts['classes'])}."
    )
    if not (check := facts["held_out"]):
        yield (
            "Whether that helped is not known: it takes labels for two speakers and two emotions to tell. "
            "It does harm if the unlabelled recordings are nearly all of one emotion."
        )
        return
    change = check["after"] - check["before"]
    outcome = "helped" if change > 0 else "did not help"
    yield (
        f"Adapting {outcome if abs(change) > check['margin'] else f'{outcome}, within chance'}: on "
        f"{check['speakers']:,} speakers who were held out in turn, UAR went from {check['before']:.1%} to "
        f"{check['after']:.1%} ({check['utterances']:,} recordings)."
    )


def _seen(facts: dict[str, Any]) -> str:
    seen = facts.get("seen", {})
    words = f"those that fold {facts['fold']} trains on."
    if seen.get("refit"):
        words = "all but those that are marked as test or kept for validation." if seen["held_out"] else "all."
        words += " It was trained after the scores below were measured, which are those of the folds' models."
    if not seen.get("utterances"):
        return words
    speakers = f" of {seen['speakers']:,} speakers" if seen["speakers"] else ""
    words += f" That is {seen['utterances']:,} utterances{speakers}, with {seen['held_out']:,} held out"
    if not (facts["protocol"].get("own_test_sets") and seen.get("clients")):
        return f"{words}."
    return f"{words}, at: {', '.join(f'{_text(site)} ({count:,})' for site, count in seen['clients'].items())}."


def _data(protocol: dict[str, Any]) -> Iterator[str]:
    for key in ("corpus", "utterances", "speakers", "split", "folds", "partition", "clients", "seeds", "voting"):
        if value := protocol.get(key):
            yield f"- {key.capitalize()}: {_text(', '.join(map(str, value)) if isinstance(value, list) else value)}"


def _scores(provenance: dict[str, Any]) -> Iterator[str]:
    if not provenance["scores"]:
        yield "This model has not been scored on its own. The sites' run folders hold the scores of theirs."
        return
    if provenance["protocol"].get("synthetic"):
        yield "**The corpus is synthetic. These scores say nothing about real recordings.**\n"
    yield "The run's scores on its test data, before export, over all its folds, clients and seeds.\n"
    yield "| Arm | Branch | Accuracy | Unweighted average recall | Macro-F1 |\n| --- | --- | --- | --- | --- |"
    for score in provenance["scores"]:
        shares = " | ".join(f"{score[metric]:.1%}" for metric in ("accuracy", "uar", "f1"))
        yield f"| {score['arm']} | {score['branch']} | {shares} |"


def _privacy(privacy: dict[str, Any] | None) -> Iterator[str]:
    if privacy:
        yield "The run states this of what its clients shared. It does not cover what a client kept to itself.\n"
        yield from (f"- {_text(key.replace('_', ' '))}: {_text(value)}" for key, value in privacy.items())
    else:
        yield "It was trained without differential privacy, so its weights may reveal something of the recordings."


def _licences(bundle: Bundle) -> Iterator[str]:
    protocol = bundle.provenance["protocol"]
    licence = protocol.get("licence") or "not stated; ask its holders"
    yield f"- Corpus, {_text(protocol['corpus'])}: {_text(licence)}. Its terms may extend to this model."
    branches = [saved.branch for saved in bundle.branches.values() if not isinstance(saved.branch, Joined)]
    sources = (getattr(branch.front_end(), "weights", None) for branch in branches)
    for source in dict.fromkeys(source for source in sources if isinstance(source, str) and source):
        known = (licence for prefix, licence in _WEIGHT_LICENCES.items() if source.startswith(prefix))
        yield f"- Pretrained weights, {_text(source)}: {next(known, 'see their source')}."
    yield "- fl-aver: MIT."


def _text(value: object) -> str:
    """Labels and names are users' text, and must not become markup."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(value).split()))
