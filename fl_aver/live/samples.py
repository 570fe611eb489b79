"""Labelled clips that the user chose to keep, filed as SPEAKER/EMOTION/FILE for `dataset=folder`."""

import hashlib
import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from fl_aver.corpus.clip_writer import write_clip
from fl_aver.corpus.names import EMOTIONS, folded, printable, tidy
from fl_aver.corpus.tree import wanted
from fl_aver.errors import UserError
from fl_aver.features.container import SAMPLE_RATES
from fl_aver.features.signals import resampled
from fl_aver.live.capture import Capture

LONGEST_NAME = 60

# Only files with such a name are listed, played or deleted, so other recordings in the folder are out of reach.
_OWN_FILE = re.compile(r"live-\d{8}-\d{6}-[0-9a-f]{8}\.mp4")
_STAMP = "%Y%m%d-%H%M%S"
# A corpus gets copied between systems, so the strictest one's rules hold everywhere.
_FORBIDDEN = '/\\:*?"<>|'
_DEVICES = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)\d) *(\..*)?")
# Persian and Indic scripts spell with these.
_JOINERS = "\u200c\u200d"


class NoSuchSample(UserError):
    pass


class AlreadySaved(UserError):
    pass


class Samples:
    def __init__(self, root: Path) -> None:
        """Creates nothing until a sample is saved."""
        self.root = root.expanduser().absolute()
        existing = next(path for path in (self.root, *self.root.parents) if path.exists())
        if not existing.is_dir():
            raise UserError(f"'{existing}' is a file. Give --samples a folder.")

    def save(self, speaker: str, emotion: str, capture: Capture) -> dict[str, str]:
        folder = self.root / _folder_name(speaker, "speaker") / _folder_name(emotion, "emotion")
        if folded(speaker) in EMOTIONS:
            raise UserError(f"'{tidy(speaker)}' is an emotion. Give the speaker's name or code there.")
        samples, pictures = capture.samples(), [(still.time, still.rgb()) for still in capture.pictures]
        if samples is None and not pictures:
            raise UserError("There is nothing to save yet. Start a source first.")
        # A browser records at the sound card's rate, which may be above the limit for files.
        rate = min(capture.rate, SAMPLE_RATES[-1])
        sound = None if samples is None else resampled(samples, capture.rate, rate)
        name = f"live-{datetime.now():{_STAMP}}-{_fingerprint(capture)}.mp4"
        return _described(write_clip(folder / name, sound, rate, pictures))

    def refuse_copy(self, capture: Capture) -> None:
        """Training would keep one of two copies, and neither if their labels differ."""
        ending = f"-{_fingerprint(capture)}.mp4"
        for sample in self.listed():
            if sample["name"].endswith(ending):
                raise AlreadySaved(
                    f"This moment is already saved, as {sample['speaker']} · {sample['emotion']}. "
                    "To change its labels, delete that sample first."
                )

    def listed(self) -> list[dict[str, str]]:
        """The newest first."""
        return [_described(path) for path in sorted(self._files(), key=lambda path: path.name, reverse=True)]

    def file(self, name: str) -> Path:
        for path in self._files():
            if path.name == name:
                return path
        raise NoSuchSample("This sample is no longer there.")

    def delete(self, name: str) -> None:
        path = self.file(name)
        path.unlink()
        # A folder's name is a person's, so it goes with their last sample.
        with suppress(OSError):
            path.parent.rmdir()
            path.parent.parent.rmdir()

    def _files(self) -> list[Path]:
        return [path for path in self.root.glob("*/*/live-*.mp4") if _OWN_FILE.fullmatch(path.name)]


def _fingerprint(capture: Capture) -> str:
    content = b"".join([*capture.sound, *(still.jpeg for still in capture.pictures)])
    return hashlib.sha256(content).hexdigest()[:8]


def _described(path: Path) -> dict[str, str]:
    speaker, emotion, name = map(printable, path.parts[-3:])
    _, day, time, _ = name.split("-")
    saved = f"{day[:4]}-{day[4:6]}-{day[6:]} {time[:2]}:{time[2:4]}:{time[4:]}"
    return {"name": name, "speaker": speaker, "emotion": emotion, "saved": saved}


def _folder_name(given: str, role: str) -> str:
    """The name as the corpus reader will give it back. One that it could not is refused, never changed."""
    name = tidy(given)
    if not name.strip(_JOINERS):
        raise UserError(f"Give the {role} a name.")
    if len(name) > LONGEST_NAME:
        raise UserError(f"The {role}'s name may have {LONGEST_NAME} characters at most.")
    if any(
        char in _FORBIDDEN or (unicodedata.category(char) in ("Cc", "Cf") and char not in _JOINERS) for char in name
    ):
        problem = f"cannot hold invisible characters or any of {' '.join(_FORBIDDEN)}"
    elif name.startswith(".") or name.endswith("."):
        problem = "cannot start or end with a full stop"
    elif _DEVICES.fullmatch(folded(name)) or not wanted(name):
        problem = "cannot be one that operating systems reserve"
    else:
        return name
    raise UserError(f"The {role} '{name}' names a folder, and such a name {problem}. Choose another.")
