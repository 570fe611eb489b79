"""RAVDESS. A file is named modality-channel-emotion-intensity-statement-repetition-actor."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.tree import RECORDINGS, VIDEO, scan, suffix
from fl_aver.corpus.utterance import Skipped, Utterance, grouped
from fl_aver.settings import settings

_NAME = re.compile(r"0[123]-(0[12]-0[1-8]-0[12]-0[12]-0[12]-\d\d)(?!\d)")
_EMOTIONS = ("neutral", "calm", "happiness", "sadness", "anger", "fear", "disgust", "surprise")
_CHANNELS = {"01": "speech", "02": "song"}
_BOTH, _SILENT_VIDEO, _AUDIO_ONLY = "01", "02", "03"


@settings
class Ravdess(Corpus):
    title: ClassVar[str] = "RAVDESS"
    licence: ClassVar[str] = "CC BY-NC-SA 4.0; Livingstone and Russo 2018"
    caveats: ClassVar[tuple[str, ...]] = ("The emotions are acted, on two sentences that carry no emotion.",)
    how_to_get: ClassVar[str] = "Get it with 'fl-aver download ravdess', or from https://zenodo.org/records/1188976."

    channel: Literal["speech", "song", "both"] = "speech"

    def read(self) -> Iterator[Utterance | Skipped]:
        tree = scan(self.located())
        for take, paths in tree.parsed(RECORDINGS, _take, "RAVDESS's names, such as 03-01-05-01-02-01-12.wav").items():
            channel, emotion, *_, actor = take.split("-")
            if self.channel not in ("both", _CHANNELS[channel]):
                tree.skip(paths[0], f"{_CHANNELS[channel]}; dataset.channel=both includes it")
                continue
            files = grouped(paths, lambda path: path.name[:2])
            sounds = files.get(_AUDIO_ONLY, []) + files.get(_BOTH, [])
            clips = [path for path in files.get(_BOTH, []) + files.get(_SILENT_VIDEO, []) if suffix(path) in VIDEO]
            yield Utterance(
                id=take,
                speaker=actor,
                emotion=_EMOTIONS[int(emotion) - 1],
                audio=sounds[0] if sounds else None,
                video=tuple(clips[:1]),
            )
        yield from tree.skipped


def _take(path: Path) -> str | None:
    """Files that differ only in modality are one take."""
    name = _NAME.match(path.stem)
    return name[1] if name else None
