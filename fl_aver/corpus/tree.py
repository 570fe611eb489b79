"""Finding the media files in a folder as it was downloaded, unpacked or copied."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fl_aver.corpus.defects import defect, unreadable
from fl_aver.corpus.utterance import Skipped, grouped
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
TABLES = frozenset({".csv", ".tsv", ".xlsx"})
OFFICIAL_PARTS = ("train", "dev", "test")

LOSSLESS = frozenset({".wav", ".flac"})
_BLOCK = 16_384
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
    sounds = sorted(paths, key=lambda path: (suffix(path) not in LOSSLESS, suffix(path) not in AUDIO))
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

    def set_aside(self, unfit: Callable[[Path], object], reason: str) -> None:
        """`unfit` is asked with each file's path below the root."""
        files = grouped(self.files, lambda path: bool(unfit(path.relative_to(self.root))))
        self.files = files.get(False, [])
        for path in files.get(True, ()):
            self.skip(path, reason)

    def having(self, suffixes: Collection[str]) -> Iterator[Path]:
        """The files of these types. Defective ones are skipped."""
        for path in self.files:
            if suffix(path) in suffixes:
                if reason := defect(path):
                    self.skip(path, reason)
                else:
                    yield path

    def parsed[T](self, suffixes: Collection[str], parse: Callable[[Path], T | None], form: str) -> dict[T, list[Path]]:
        """The files of each take. `parse` names a file's take, or gives None for one that does not fit `form`."""
        takes = grouped(self.having(suffixes), parse)
        for path in takes.get(None, ()):
            self.skip(path, f"does not fit {form}")
        settled = {take: self.unambiguous(paths) for take, paths in takes.items() if take is not None}
        return {take: paths for take, paths in settled.items() if paths}

    def unambiguous(self, paths: Sequence[Path]) -> list[Path]:
        """The files of one take, less those of one name and different content, since nothing says which is meant."""
        kept = []
        for namesakes in grouped(paths, lambda path: path.name).values():
            if rival := _rival(namesakes):
                folders = " and ".join(f"'{path.parent.relative_to(self.root)}'" for path in (namesakes[0], rival))
                for path in namesakes:
                    self.skip(path, f"{folders} hold different files of this name; keep one, or make it dataset.root")
            else:
                kept += namesakes
        return kept

    def tables(self, pattern: str) -> dict[str, Path]:
        """The table of each of the OFFICIAL_PARTS, whose name `pattern` gives. One that is missing is noted."""
        by_name = grouped(self.files, lambda path: path.name.lower())
        names = {part: pattern.format(part) for part in OFFICIAL_PARTS}
        found = {part: by_name[name][0] for part, name in names.items() if name in by_name}
        for part, name in names.items():
            if rival := _rival(by_name.get(name, ())):
                raise UserError(f"'{found[part]}' and '{rival}' differ. Make the folder of one of them dataset.root.")
            if found and part not in found:
                self.skip(self.root / name, "this part of the corpus is missing")
        return found


def _rival(namesakes: Sequence[Path]) -> Path | None:
    """One that differs from the first."""
    return next((path for path in namesakes[1:] if _sample(path) != _sample(namesakes[0])), None)


def _sample(path: Path) -> tuple[int, list[bytes]] | None:
    """Enough of a file to tell it from another recording, without reading a whole second copy of a corpus."""
    with suppress(OSError), path.open("rb") as file:
        size, blocks = path.stat().st_size, []
        for position in (0, size // 2, max(0, size - _BLOCK)):
            file.seek(position)
            blocks.append(file.read(_BLOCK))
        return size, blocks
    return None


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
