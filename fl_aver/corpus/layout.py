"""Finds the speakers and the emotions in a tree for which no pattern was given, or says what would settle it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from fl_aver.corpus.labels import known_labels
from fl_aver.corpus.names import folded, natural, some
from fl_aver.corpus.utterance import grouped
from fl_aver.errors import UserError

_PERSON = re.compile(r"(p|pp|s|u|id|sp|spk|speaker|sub|subj|subject|actor|participant|patient|person|user)[ _-]?\d+")
_OCCASION = (
    r"(session|sess?|day|week|month|visit|meeting|interview|take|run|trial|block|part|round|phase|wave|batch|fold"
    r"|sentence|task|rec|recordings?|pre|post|before|after|baseline|follow[ _-]?up|morning|afternoon|evening"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day)([ _-]?\d+|[ _-][a-z])?"
    r"|(19|20)\d\d([._-]?\d\d){2}([ t_-].*)?|(\d\d?[._-]){2}(19|20)\d\d"
)
_NOT_A_PERSON = re.compile(
    rf"{_OCCASION}|(site|lab|room|group|mic|cam|camera|study|pilot|experiment|condition|cohort|corpus|project)"
    r"([ _-]?\d+|[ _-][a-z])?|train|training|dev|val|valid|validation|emotions|samples|files"
    r"|test|testing|male|female|audio|video|wav|mp3|mp4|flac|clips|data|dataset|raw|.*\b(copy|backup)\b.*"
)
_PERSON_ON_OCCASION = re.compile(rf"(.+?)([ _-])(?:{_OCCASION})")
_NUMBERED = re.compile(r"(.+)([ _-])([a-z]?\d+)")
_SEPARATOR = re.compile(r"([_ .-]+)")


@dataclass(frozen=True)
class Layout:
    """The places of the two folders among a path's parts, counted from its end."""

    speaker: int
    emotion: int
    depth: int

    @property
    def pattern(self) -> str:
        fields = {self.speaker: "{speaker}", self.emotion: "{emotion}"}
        return "/".join(fields.get(place, "*") for place in range(-self.depth, 0))

    @property
    def described(self) -> str:
        fields = {self.speaker: "SPEAKER", self.emotion: "EMOTION", -1: "FILE"}
        return "/".join(fields.get(place, "FOLDER") for place in range(min(fields), 0))


def find_layout(paths: Sequence[PurePath], labels: Collection[str]) -> Layout:
    """`paths` have one depth below the root. `labels` are those that the user has named."""
    depth, known = len(paths[0].parts), known_labels(labels)
    if depth < 3:
        raise unsettled("The files do not lie in folders as SPEAKER/EMOTION/FILE.", paths, labels)
    levels = {place: {folded(path.parts[place]) for path in paths} for place in range(-2, -depth - 1, -1)}
    emotion = _emotion_level(levels, known)
    if not levels[emotion] & known and (
        all(map(_NOT_A_PERSON.fullmatch, levels[emotion])) or all(_holds_label(path.stem, known) for path in paths)
    ):
        problem = _unlike(levels[emotion], "an emotion", "emotions")
        raise unsettled(problem, paths, labels, Layout(-3, -2, depth))
    others = [place for place in levels if place != emotion]
    varying = [place for place in others if len(levels[place]) > 1]
    # Whoever tries the program out may call themselves Test.
    possible = [p for p in others if levels[p] == {"test"} or not all(map(_NOT_A_PERSON.fullmatch, levels[p]))]
    # With one speaker, that speaker's folder cannot be told from a wrapping one, unless it is beside the emotions.
    people = [place for place in possible if place in varying] or [place for place in possible if place == others[0]]
    if not people:
        nearest = (varying or others)[0]
        problem = _unlike(levels[nearest], "a speaker", "speakers")
        raise unsettled(problem, paths, labels, Layout(nearest, emotion, depth))
    if len(people) > 1:
        raise _either("the speakers", levels, [Layout(place, emotion, depth) for place in people[::-1]], "speaker")
    layout = Layout(people[0], emotion, depth)
    if all(map(_PERSON.fullmatch, levels[emotion])) and not levels[emotion] & known:
        raise _either("the speakers", levels, [Layout(emotion, people[0], depth), layout], "speaker")
    folders = grouped(paths, lambda path: path.parts[layout.speaker])
    for folder, files in folders.items():
        if _of_several_people(folder, files, known, alone=len(folders) == 1):
            raise unsettled(f"The files in {folder} do not look like one speaker's.", paths, labels, layout)
    _refuse_occasions(levels[layout.speaker], layout)
    return layout


def _of_several_people(folder: str, files: Sequence[PurePath], known: set[str], alone: bool) -> bool:
    """Whether the names of a folder's files tell several people, as p1_a and p2_a do.

    If the folder is `alone`, anna_1 and ben_1 count too. Among several, such words are more often those of a script.
    """
    names = [_SEPARATOR.split(folded(path.stem))[::2] for path in files]
    # S1, u1 and id1 may as well count sentences, utterances or files.
    codes = {word for name in names for word in name if _PERSON.fullmatch(word) and not re.match(r"(s|u|id)\d", word)}
    is_person = _PERSON.fullmatch(folded(folder)) or all(folded(folder) in name for name in names)
    if len(codes) > 1 and (alone or not is_person):
        return True
    return alone and not is_person and any(_recur_as_people(words, known) for words in zip(*names, strict=False))


def _recur_as_people(words: Sequence[str], known: set[str]) -> bool:
    """`words` has one entry for each file."""
    distinct = set(words)
    return 1 < len(distinct) <= len(words) / 2 and all(
        word.isalpha() and len(word) > 1 and word not in known and not _NOT_A_PERSON.fullmatch(word)
        for word in distinct
    )


def _emotion_level(levels: dict[int, set[str]], known: set[str]) -> int:
    place = max(levels, key=lambda place: len(levels[place] & known))
    found = levels[place] & known
    if len(found) > max(1, len(levels[place]) / 2):
        return place
    if not any(_holds_label(name, known) for name in levels[-2]):
        for place, names in levels.items():
            # Joy may be a person, and so may Joy Smith, unless all are named so.
            if names & known - {"joy"} or (len(names) > 1 and all(_holds_label(name, known) for name in names)):
                depth = len(levels) + 1
                raise _either("the emotions", levels, [Layout(-2, place, depth), Layout(-3, -2, depth)], "emotion")
    return -2


def _refuse_occasions(speakers: Collection[str], layout: Layout) -> None:
    """As in p1_session1 and p1_session2, or p1_s1 and p1_s2."""
    numbered = [found for name in speakers if (found := _NUMBERED.fullmatch(name))]
    # Many people with a few occasions each, unlike male_1 to male_9 and female_1 to female_9.
    many = len({found[1] for found in numbered}) > len({found[3] for found in numbered})
    counted = {found[0]: found for found in numbered if many or _PERSON.fullmatch(found[1])}
    parsed = filter(None, (_PERSON_ON_OCCASION.fullmatch(name) or counted.get(name) for name in sorted(speakers)))
    for first, *more in grouped(parsed, lambda found: found[1]).values():
        if more:
            # In sub_01_pre the field alone would end at sub.
            before = f"*{first[2]}" * first[1].count(first[2])
            pattern = layout.pattern.replace("{speaker}", f"{before}{{speaker}}{first[2]}*")
            raise UserError(
                f"The folders {first[0]} and {more[0][0]} look like one speaker. If so, give "
                f"'dataset.pattern={pattern}', and if not, 'dataset.pattern={layout.pattern}'."
            )


def _holds_label(name: str, known: set[str]) -> bool:
    return not known.isdisjoint(_SEPARATOR.split(folded(name)))


def unsettled(
    problem: str, paths: Sequence[PurePath], labels: Collection[str], otherwise: Layout | None = None
) -> UserError:
    """An error that offers the pattern which the files' names suggest."""
    advice = _suggestion(paths, known_labels(labels))
    if otherwise:
        advice += f" To go by the folders all the same, give 'dataset.pattern={otherwise.pattern}'."
    return UserError(f"{problem} {advice}")


def _share(names: Collection[str], known: set[str]) -> float:
    return len(known.intersection(names)) / len(names)


def _listed(names: Collection[str]) -> str:
    return some(sorted(names, key=natural), 3)


def _unlike(folders: Collection[str], one: str, several: str) -> str:
    if len(folders) == 1:
        return f"The folder '{min(folders)}' does not look like {one}."
    return f"The folders {_listed(folders)} do not look like {several}."


def _either(what: str, levels: dict[int, set[str]], layouts: Sequence[Layout], field: str) -> UserError:
    options = [f"'dataset.pattern={each.pattern}' for {_listed(levels[getattr(each, field)])}" for each in layouts]
    return UserError(f"It is not clear which level of folders holds {what}. Give {'; or '.join(options)}.")


def _words(path: PurePath) -> list[str]:
    """Folders, and the words of the file's name, with what separates them in between."""
    return [word for folder in path.parent.parts for word in (folder, "/")] + _SEPARATOR.split(path.stem)


def _suggestion(paths: Sequence[PurePath], known: set[str]) -> str:
    shapes = Counter(tuple(_words(path)[1::2]) for path in paths)
    shape = max(shapes, key=shapes.__getitem__)
    fitting = {path: words for path in paths if tuple((words := _words(path))[1::2]) == shape}
    example, words = next(iter(fitting.items()))
    values = {place: {folded(each[place]) for each in fitting.values()} for place in range(0, len(words), 2)}
    emotion = max(values, key=lambda place: _share(values[place], known))
    if not values[emotion] & known:
        if "/" not in shape:
            return "Say where they stand in a name, as in 'dataset.pattern={speaker}_{emotion}_*'."
        emotion = 2 * (shape.count("/") - 1)

    def likeness(place: int) -> tuple[bool, bool, int]:
        return all(map(_PERSON.fullmatch, values[place])), not all(map(str.isdigit, values[place])), -place

    people = [
        place
        for place, names in values.items()
        if 1 < len(names) <= len(fitting) / 2
        # A name that is one number counts the takes.
        and not (place == len(words) - 1 and example.stem.isdigit())
        and not names & values[emotion]
        and not all(_holds_label(name, known) for name in names)
        and not all(map(_NOT_A_PERSON.fullmatch, names))
    ]
    fields = {emotion: "{emotion}"}
    if people:
        fields[speaker := max(people, key=likeness)] = "{speaker}"
    pattern = "".join(word if place % 2 else fields.get(place, "*") for place, word in enumerate(words))
    if len(fields) == 1:
        return (
            "Their names show no speaker. List the speakers in a table for dataset=manifest, or go without them "
            f"with 'dataset.pattern={pattern}'."
        )
    return (
        f"If in '{example.as_posix()}' the speaker is '{words[speaker]}' and the emotion '{words[emotion]}', "
        f"give 'dataset.pattern={pattern}'."
    )
