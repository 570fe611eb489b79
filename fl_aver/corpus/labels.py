"""From the labels that a corpus uses to the classes of a study."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

from fl_aver.corpus.names import EMOTIONS, some, spelling_key, spellings
from fl_aver.corpus.utterance import UNLABELLED
from fl_aver.errors import UserError, suggestion

# Other forms of the same word, and the short forms of well-known corpora. A nearby emotion is not a synonym.
_SYNONYMS = {
    "anger": "angry angered ang",
    "boredom": "bored",
    "calm": "calmness",
    "contempt": "contemptuous",
    "disgust": "disgusted dis",
    "fear": "fearful afraid scared fea",
    "happiness": "happy joy joyful hap",
    "neutral": "neutrality neu",
    "sadness": "sad",
    "surprise": "surprised sur",
}
EMOTION_WORDS = {word: emotion for emotion in EMOTIONS for word in (emotion, *_SYNONYMS[emotion].split())}
# Labels that are no standard emotion, but are no person either.
_OTHER_LABELS = frozenset(
    {"positive", "negative", "excited", "excitement", "frustrated", "frustration", "amused", "amusement", "anxious"}
    | {"anxiety", "stressed", "stress", "relaxed", "tired", "sleepy", "pain", "confused", "interest", "shame", "pride"}
)
_NO_LABEL = frozenset({"", "na", "n/a", "<na>", "nan", "null", "?", "??", "???", "-", "unlabelled", "unlabeled"})


def standard_emotion(label: str) -> str:
    """The standard emotion that a label stands for, UNLABELLED for one such as NA, or else the label itself."""
    key = spelling_key(label)
    return UNLABELLED if key in _NO_LABEL else EMOTION_WORDS.get(key, label)


def known_labels(named: Iterable[str]) -> set[str]:
    """The words that are surely labels, as `spelling_key` spells them. `named` are those of `dataset.labels`."""
    return {*EMOTION_WORDS, *_OTHER_LABELS, *map(spelling_key, named)}


def emotion_key(label: str) -> str:
    return spelling_key(standard_emotion(label))


def classes_of(
    labels: Iterable[str], chosen: Mapping[str, str | None] | None, synonyms: bool = True
) -> dict[str, str | None]:
    """Each label's class, or None for a label that is left out. `chosen` is `dataset.labels`."""
    spelt = spellings(labels, EMOTIONS)
    rules = _rules(chosen or {}, set(spelt.values()))
    classes: dict[str, str | None] = {}
    for label, name in spelt.items():
        usual = standard_emotion(name) if synonyms else name
        classes[label] = rules.get(spelling_key(name), rules.get(spelling_key(usual), usual))
    respelt = spellings((name for name in classes.values() if name is not None), EMOTIONS)
    return {label: None if name is None else respelt[name] for label, name in classes.items()}


def mapping_note(classes: Mapping[str, str | None]) -> tuple[str, ...]:
    """Tells of each label that became more than another spelling of itself."""
    changes = {
        spelling_key(label): f"{label} {'left out' if name is None else f'as {name}' if name else 'as no label'}"
        for label, name in sorted(classes.items())
        if name is None or spelling_key(name) != spelling_key(label)
    }
    return (f"Labels were mapped: {some(changes.values(), 30)}.",) if changes else ()


def _rules(chosen: Mapping[str, str | None], labels: Collection[str]) -> dict[str, str | None]:
    written, meant = set(map(spelling_key, labels)), set(map(emotion_key, labels))
    rules: dict[str, str | None] = {}
    for label, name in chosen.items():
        key = spelling_key(label)
        # Mapped to itself, a synonym stays a class of its own.
        kept = name is None or spelling_key(name) == key
        rules[key if key in written else emotion_key(label) or key] = name if kept else standard_emotion(name or "")
    # A code book may list labels that this corpus lacks, so only what looks like a slip is refused.
    unused = [key for key in rules if key not in written | meant and key not in EMOTIONS and key not in _NO_LABEL]
    unmapped = sorted(written - rules.keys() - {UNLABELLED})
    for key in unused:
        if len(unused) == len(rules) or get_close_matches(key, unmapped, cutoff=0.75):
            raise UserError(f"dataset.labels: the corpus has no label '{key}'. {suggestion(key, unmapped)}")
    return rules
