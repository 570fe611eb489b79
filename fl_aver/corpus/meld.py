"""MELD: lines from a television series, as three tables and, if they were downloaded, three folders of clips."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from fl_aver.corpus.labels import standard_emotion
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.table import Row, read_table
from fl_aver.corpus.times import span_of
from fl_aver.corpus.tree import OFFICIAL_PARTS, RECORDINGS, Tree, scan, take_of
from fl_aver.corpus.utterance import SUBSET_NAMES, Skipped, Utterance, grouped
from fl_aver.settings import settings

_COLUMNS = ("utterance", "speaker", "emotion", "dialogue_id", "utterance_id")
# 132 test lines have a second clip, with this in front of its name.
_RECUT = "final_videos_test"
# The released tables have Windows punctuation in the guise of control characters.
_PUNCTUATION = str.maketrans("\x85\x91\x92\x93\x94\x96\x97", ".''\"\"--")


@settings
class Meld(Corpus):
    title: ClassVar[str] = "MELD"
    licence: ClassVar[str] = "GPL-3.0; Poria et al. 2019"
    caveats: ClassVar[tuple[str, ...]] = (
        "Lines are classified without their dialogue. Nearly half are neutral, and a clip may show several faces.",
    )
    keeps_copies: ClassVar[bool] = True
    how_to_get: ClassVar[str] = (
        "Get train_sent_emo.csv, dev_sent_emo.csv and test_sent_emo.csv, and if you like the clips, "
        "from https://github.com/declare-lab/MELD."
    )

    clips: bool = True

    def read(self) -> Iterator[Utterance | Skipped]:
        tree = scan(self.located())
        clips = grouped(tree.having(RECORDINGS), lambda path: _clip_id(tree, path)) if self.clips else {}
        for part, table in tree.tables("{}_sent_emo.csv").items():
            for row in read_table(table, _COLUMNS):
                if problem := row.problem([column for column in _COLUMNS if column != "utterance"]):
                    tree.skip(row.place, problem)
                    continue
                name = f"{part}/dia{row['dialogue_id']}_utt{row['utterance_id']}"
                if clips and name not in clips:
                    tree.skip(f"{name}.mp4", "no such clip; the line's text is used alone")
                yield Utterance(
                    id=name,
                    speaker=row["speaker"],
                    emotion=standard_emotion(row["emotion"]),
                    text=row["utterance"].translate(_PUNCTUATION),
                    subset=SUBSET_NAMES[part],
                    **take_of(_best_fitting(tree.unambiguous(clips.get(name, [])), row)),
                )
        yield from tree.skipped


def _clip_id(tree: Tree, path: Path) -> str | None:
    """Each part numbers its dialogues from 0, so the part comes from a folder, as in output_repeated_splits_test."""
    words = re.findall("[a-z]+", str(path.parent.relative_to(tree.root)).lower())
    part = next((word for word in reversed(words) if word in OFFICIAL_PARTS), None)
    return part and f"{part}/{path.stem.lower().removeprefix(_RECUT)}"


def _best_fitting(clips: list[Path], row: Row) -> list[Path]:
    """Where a line has two clips, the one whose length is nearest to the table's times."""
    if len({path.stem for path in clips}) < 2:
        return clips
    try:
        span = span_of(row["starttime"], row["endtime"])
    except ValueError:
        span = None
    if span is None:
        return [path for path in clips if not path.stem.startswith(_RECUT)]
    return [min(clips, key=lambda path: abs(_seconds(path) - (span.end - span.start)))]


def _seconds(clip: Path) -> float:
    import av

    with suppress(av.FFmpegError, OSError), clip.open("rb") as file, av.open(file, "r", format="mp4") as container:
        return (container.duration or math.inf) / av.time_base
    return math.inf
