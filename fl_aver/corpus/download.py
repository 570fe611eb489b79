"""Fetches and unpacks the corpora that need no registration."""

import shutil
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from fl_aver.errors import UserError, suggestion
from fl_aver.files import replacing, write_text
from fl_aver.progress import console, track

TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Source:
    # The `dataset=` that reads it.
    dataset: str
    size: str
    licence: str
    credit: str
    base_url: str
    # Each file's name, and its checksum where one is published.
    files: Mapping[str, str | None]


_RAVDESS = (
    "CC BY-NC-SA 4.0 (non-commercial)",
    "Livingstone and Russo 2018, PLoS ONE 13(5)",
    "https://zenodo.org/records/1188976/files/",
)
# Those of the video archives of actors 1 to 24, as its Zenodo record lists them.
_RAVDESS_VIDEO_MD5S = """
    3c8ececaf392b4a9b11b32271f4f6d01 a6f40d413b2e6ef25b3a595099e59abb 68fa240ddd8a3cc410c64efe5fb2b0e4
    013eed832af1f7e97082aae398a00dbe b00e17d61374ef6ba86fef35d50a20fb 3c42877921cc08cfb5c841a0f2cb94a7
    bdd29bfe082f80361ec6b589845c283d bed5f43d9c18e177e34d4bc1ed9b6d77 775da349c50bf915a1bbcb37379bd092
    70199d1c6902f76e17df308d5c41fa01 824504aa41a8fd575e5459d5701dd378 2a1f0ddc0ca207beedee6ce2ea863ad7
    c5f2fd4fd77941636947620368c612b5 466d31f4cce92a14b1f4ee884bbdf7d7 4b3b9bc8473e86f884630f2506684887
    a63c54570ebbe6bd616d0dced5630f7e 8b7ae3e5a85d2874ac8e1195e722e047 fef2131ac361da182c0cb85f3d8e8a6c
    abb97d97d8c4e88c866cee1cea9d06d6 5ddfb22770093bafebdefe8faa449f48 d810cf2ff6863ef91306fc7a16d74fbb
    fee55f72c9871401f23d4b167de3217d b31e8c8904e66102e7a951694db752d6 eef90e806c9179bc5b4b098d03647ae3
"""
SOURCES = {
    "ravdess": Source(
        "ravdess", "0.2 GB", *_RAVDESS, {"Audio_Speech_Actors_01-24.zip": "md5:bc696df654c87fed845eb13823edef8a"}
    ),
    "ravdess-video": Source(
        "ravdess",
        "13 GB",
        *_RAVDESS,
        {
            f"Video_Speech_Actor_{actor:02}.zip": f"md5:{md5}"
            for actor, md5 in enumerate(_RAVDESS_VIDEO_MD5S.split(), 1)
        },
    ),
    "emodb": Source(
        "emodb",
        "40 MB",
        "CC BY 4.0",
        "Burkhardt, Paeschke, Kienast, Sendlmeier and Weiss, Interspeech 2005",
        "https://zenodo.org/records/7447302/files/",
        {"emodb.zip": "md5:9d21362dbc5676ef3ab4745d83ced0db"},
    ),
    "enterface": Source(
        "enterface",
        "0.8 GB",
        "see the terms at https://enterface.net/enterface05/",
        "Martin, Kotsia, Macq and Pitas, ICDEW 2006",
        "https://enterface.net/enterface05/docs/results/databases/",
        {"project2_database.zip": None},
    ),
    "goemotions": Source(
        "goemotions",
        "5 MB",
        "Apache-2.0",
        "Demszky et al., ACL 2020",
        "https://raw.githubusercontent.com/google-research/google-research/master/goemotions/data/",
        dict.fromkeys(("train.tsv", "dev.tsv", "test.tsv", "emotions.txt")),
    ),
}
BY_HAND = {
    "cremad": "Clone https://github.com/CheyneyComputerScience/CREMA-D with Git LFS installed",
    "ckplus": "Ask its makers for a copy",
    "meld": "Fetch MELD.Raw.tar.gz from its makers, unpack it and the archives inside it",
}


def download(name: str, folder: Path, sources: Mapping[str, Source] = SOURCES) -> Path:
    """Puts the corpus in `folder / name` and returns that. A second call fetches only the files still lacking."""
    if name in BY_HAND:
        raise UserError(f"fl-aver does not download {name}. {BY_HAND[name]}, and set dataset.root to that folder.")
    if name not in sources:
        raise UserError(f"There is no download called '{name}'. {suggestion(name, sources)}")
    source, target = sources[name], folder.expanduser() / name
    console.print(f"{name}: about {source.size}.\nLicence: {source.licence}.\nCredit: {source.credit}.")
    if not all(source.files.values()):
        console.print("No checksum is known for it.")
    try:
        for file, checksum in source.files.items():
            if file.endswith(".zip"):
                _fetch_archive(source.base_url + file, checksum, target / file)
            else:
                _fetch(source.base_url + file, checksum, target / file)
    except OSError as error:
        raise UserError(
            f"Cannot write to {target}: {error.strerror or error}. Free space or choose another folder."
        ) from error
    console.print(f"Ready. Use it with: dataset={source.dataset} dataset.root={target}")
    return target


def _fetch(url: str, checksum: str | None, path: Path) -> None:
    import pooch
    import requests

    path.parent.mkdir(parents=True, exist_ok=True)
    # Zenodo has refused the library's own name.
    headers = {"User-Agent": f"fl-aver/{version('fl-aver')}"}
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16, timeout=TIMEOUT_SECONDS, headers=headers)
    by_browser = f"fetch it with a browser, save it as {path}, and run this command again"
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
    except requests.exceptions.SSLError as error:
        raise UserError(f"The certificate of {url} cannot be verified. If you trust it, {by_browser}.") from error
    except requests.RequestException as error:
        cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        raise UserError(f"Cannot fetch {url} ({cause}). Try again, or {by_browser}.") from error
    except ValueError as error:
        raise UserError(f"{url} does not match its checksum and was discarded. Try again later.") from error


def _fetch_archive(url: str, checksum: str | None, archive: Path) -> None:
    """Unpacks beside the archive, and then keeps a list of its members in its place."""
    members = archive.with_name(f".{archive.name}.unpacked")
    if members.is_file() and all((archive.parent / name).is_file() for name in members.read_text("utf-8").splitlines()):
        return
    _fetch(url, checksum, archive)
    try:
        names = _unpack(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise UserError(f"{url} is not an intact zip archive and was discarded. Try again later.") from error
    write_text(members, "\n".join(names))
    archive.unlink()


def _unpack(archive: Path) -> list[str]:
    folder = archive.parent.resolve()
    with zipfile.ZipFile(archive) as opened:
        files = [member for member in opened.infolist() if not member.is_dir()]
        if any(folder not in (folder / member.filename).resolve().parents for member in files):
            raise UserError(f"{archive} holds a path that leads out of its folder, so it was not unpacked. Delete it.")
        needed = sum(member.file_size for member in files)
        if needed > shutil.disk_usage(folder).free:
            raise UserError(f"Unpacking {archive} needs {needed / 1e9:.1f} GB. Free some space and run this again.")
        for member in track(files, f"Unpacking {archive.name}", len(files)):
            with (
                replacing(folder / member.filename) as scratch,
                opened.open(member) as packed,
                scratch.open("wb") as file,
            ):
                shutil.copyfileobj(packed, file)
    return [member.filename for member in files]
