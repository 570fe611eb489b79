"""Finding the media files in a folder as it was downloaded, unpacked or copied."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fl_aver.corpus.defects import defect, unreadable
from fl_aver.corpus.utterance import Skipped, T, grouped
from fl_aver.errors import UserError

AUDIO = frozenset(
    {".wav", ".flac", ".mp3", ".m4a", ".aac", ".ogg", ".oga", ".opus", ".wma", ".aif", ".aiff", ".au", ".amr", ".caf"}
    | {".mka", ".weba", ".w64", ".ac3", ".wv", ".sph"}
)
VIDEO = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".flv", ".wmv", ".mpg", ".mpeg", ".3gp", ".ogv", ".mts", ".m2ts"}
    | {".ts", ".mxf", ".dv"}
)
PICTURES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".pgm", ".ppm", ".gif"})
RECORDINGS = AUDIO | VIDEO
OFFICIAL_PARTS = ("train", "dev", "test")

_LOSSLESS = frozenset({".wav", ".flac"})
_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "system volume information"})


def suffix(path: Path) -> str:
    return path.suffix.lower()


def tracks(path: Path) -> dict[str, Any]:
    """The fields of an utterance that one file fills. Whether a video has both tracks shows when it is decoded."""
    if suffix(path) in PICTURES:
        return {"video": (path,)}
    return {"audio": path} if suffix(path) in AUDIO else {"audio": path, "video": (path,)}


def take_of(paths: Sequence[Path]) -> dict[str, Any]:
    """The same for several files of one take: the best sound, and the first picture."""
    sounds = sorted(paths, key=lambda path: (suffix(path) not in _LOSSLESS, suffix(path) not in AUDIO))
    clips = [path for path in paths if suffix(path) in VIDEO]
    return {"audio": sounds[0] if sounds else None, "video": tuple(clips[:1])}


@dataclass
class Tree:
    """The files under a root, shallowest first, so that an original comes before its nested copy."""

    root: Path
    files: list[Path] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def skip(self, path: Path | str, reason: str) -> None:
        self.skipped.append(Skipped(str(path), reason))

    def having(self, suffixes: Collection[str]) -> Iterator[Path]:
        """The files of these types. Defective ones are skipped."""
        for path in self.files:
            if suffix(path) in suffixes:
                if reason := defect(path):
                    self.skip(path, reason)
                else:
                    yield path

    def parsed(self, suffixes: Collection[str], parse: Callable[[Path], T | None], form: str) -> dict[T, list[Path]]:
        """The files of each take. `parse` names a file's take, or gives None for one that does not fit `form`."""
        takes = grouped(self.having(suffixes), parse)
        for path in takes.get(None, ()):
            self.skip(path, f"does not fit {form}")
        return {take: paths for take, paths in takes.items() if take is not None}

    def tables(self, pattern: str) -> dict[str, Path]:
        """The table of each of the OFFICIAL_PARTS, whose name `pattern` gives. One that is missing is noted."""
        by_name = grouped(self.files, lambda path: path.name.lower())
        names = {part: pattern.format(part) for part in OFFICIAL_PARTS}
        found = {part: by_name[name][0] for part, name in names.items() if name in by_name}
        for part, name in names.items():
            if found and part not in found:
                self.skip(self.root / name, "this part of the corpus is missing")
        return found


def scan(root: Path) -> Tree:
    """Follows links, visits each folder once, and passes over hidden files and what operating systems leave behind."""
    if not root.is_dir():
        raise UserError(f"dataset.root '{root}' is a file. Give a folder; unpack an archive first.")
    tree = Tree(root)
    visited = set()
    for folder, folders, files in os.walk(
        root, followlinks=True, onerror=lambda error: tree.skip(Path(error.filename), unreadable(error))
    ):
        here = Path(folder)
        if (real := here.resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        # Real folders go first, so that a link never lends its name to files that have their own place.
        folders[:] = sorted(filter(wanted, folders), key=lambda name: ((here / name).is_symlink(), name))
        tree.files.extend(here / name for name in files if wanted(name))
    tree.files.sort(key=lambda path: (len(path.parts), path.parts))
    return tree


def wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER
