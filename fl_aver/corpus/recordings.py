"""Which files hold one recording, as talk.mp4 and the talk.wav that was taken from it do."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fl_aver.corpus.names import folded
from fl_aver.corpus.tree import suffix
from fl_aver.corpus.utterance import Utterance, grouped

# Words that tell the files of one recording apart, as in talk_audio.wav, talk_cam2.mp4 and talk.mp4.wav.
_TRACK = re.compile(
    r"(?<![^\W_])(audio|sound|video|mono|stereo|left|right|copy|converted|wav|mp[34]|mov|\d\dk(hz)?"
    r"|(mic|cam|camera|ch|channel)[ _-]?\d?)(?![^\W_])"
)


class _File(NamedTuple):
    digest: str
    path: Path
    speaker: str

    @property
    def name(self) -> tuple[str, ...]:
        return tuple(re.findall(r"[^\W_]+", _TRACK.sub(" ", folded(self.path.stem))))


def file_of(utterance: Utterance) -> str:
    """The digest of the file that it is, or is a span of. Empty for a text."""
    return next((file.digest for file in _files(utterance)), "")


def recordings_among(utterances: Iterable[Utterance]) -> Callable[[Utterance], str]:
    """Names the recording of each of these takes. It is empty for a text.

    Two recordings that are taken for one cost a little training data. One that is taken for two flatters the score.
    """
    from scipy.cluster.hierarchy import DisjointSet

    takes = {tuple(_files(utterance)) for utterance in utterances}
    files = {file for take in takes for file in take}
    beside = grouped(files, lambda file: (file.name, file.path.parent)).values()
    # In different folders, two files of one name and type are two sessions, as in monday/talk.wav and friday/talk.wav.
    apart = filter(_differ_in_type, grouped(files, lambda file: (file.name, file.speaker)).values())
    recordings = DisjointSet(["", *(file.digest for file in files)])
    for first, *others in filter(None, (*takes, *beside, *apart)):
        for other in others:
            recordings.merge(first.digest, other.digest)
    return lambda utterance: recordings[file_of(utterance)]


def _files(utterance: Utterance) -> Iterator[_File]:
    video = next(iter(utterance.video), None)
    for path, content in ((utterance.audio, utterance.content.get("audio")), (video, utterance.content.get("video"))):
        if path and content:
            yield _File(content.partition("@")[0], path, utterance.speaker)


def _differ_in_type(files: list[_File]) -> bool:
    paths = {file.path for file in files}
    return len(set(map(suffix, paths))) == len(paths)
