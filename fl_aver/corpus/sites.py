"""A consortium: a YAML file that gives each site its own reader and that reader's settings."""

from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ValidationError

from fl_aver.corpus import plain_yaml
from fl_aver.corpus.names import folded, tidy
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.selection import select_parts
from fl_aver.corpus.utterance import NO_SPEAKER, Listing, Utterance, grouped
from fl_aver.errors import UserError, suggestion
from fl_aver.settings import settings
from fl_aver.shipped import CONFIG_FOLDER

_EXAMPLE = "as in 'berlin: {dataset: folder, root: recordings}'"
_MADE_OF_OTHERS = ("composed", "cross", "sites")


@settings
class Sites(Corpus):
    """Lists each site as it would list itself, with SITE/ in front of its ids and speakers."""

    how_to_get: ClassVar[str] = f"It is a YAML file with an entry for each site, {_EXAMPLE}."

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Sites of {self.root.name}" if self.root else "dataset=sites"

    @property
    def licence(self) -> str:  # type: ignore[override]
        return ". ".join(f"{name}: {site.licence}" for name, site in self.sites().items())

    @property
    def synthetic(self) -> bool:  # type: ignore[override]
        return any(site.synthetic for site in self.sites().values())

    @property
    def caveats(self) -> tuple[str, ...]:  # type: ignore[override]
        pairs = [(name, caveat) for name, site in self.sites().items() for caveat in site.caveats]
        holders = grouped(pairs, lambda pair: pair[1])
        return tuple(f"{', '.join(name for name, _ in held)}: {caveat}" for caveat, held in holders.items())

    def read(self) -> Iterator[Listing]:
        for name, listing in select_parts(self.sites(), self.labels, "Site '{}'").items():
            votes = {f"{name}/{take}": cast for take, cast in listing.votes.items()}
            yield replace(listing, utterances=tuple(_held_by(name, u) for u in listing.utterances), votes=votes)

    def sites(self) -> dict[str, Corpus]:
        """Each site's reader, by the site's name."""
        file = self.located()
        if file.is_dir():
            raise UserError(f"dataset.root '{self.root}' is a folder. {self.how_to_get}")
        try:
            entries = plain_yaml.parse(file.read_bytes())
        except ValueError as error:
            raise UserError(
                f"'{self.root}' is not valid YAML: {error}. Indent with spaces, and mind that a pattern needs quotes."
            ) from error
        if not isinstance(entries, dict) or not entries:
            raise UserError(f"'{self.root}' lists no sites. Give each an entry, {_EXAMPLE}.")
        sites: dict[str, Corpus] = {}
        for written, entry in entries.items():
            name = tidy(written or "")
            try:
                if not name or not name.isprintable() or {"/", "\\"} & set(name):
                    raise UserError("a site's name must be plain text without a slash. Rename it.")
                if folded(name) in map(folded, sites):
                    raise UserError("another site has that name. Rename one.")
                sites[name] = _reader(entry, file.parent)
            except UserError as error:
                raise UserError(f"Site '{name}' in '{self.root}': {error}") from error
        return sites


def _held_by(site: str, utterance: Utterance) -> Utterance:
    speaker = NO_SPEAKER if utterance.speaker == NO_SPEAKER else f"{site}/{utterance.speaker}"
    return replace(utterance, id=f"{site}/{utterance.id}", speaker=speaker, client=site)


def _reader(entry: Any, folder: Path) -> Corpus:
    if not isinstance(entry, dict) or not isinstance(entry.get("dataset"), str) or not entry.get("root"):
        raise UserError(f"it needs a dataset and a root, {_EXAMPLE}.")
    given = {str(key): value for key, value in entry.items() if key != "dataset"}
    target = _target(entry["dataset"])
    try:
        reader = Corpus.build({**given, "_target_": target})
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        if first["type"] == "unexpected_keyword_argument":
            known = [each.name for each in fields(Corpus.build({"_target_": target}))]  # type: ignore[arg-type]
            raise UserError(f"dataset {entry['dataset']} has no setting '{key}'. {suggestion(key, known)}") from error
        fix = "write a list, as in [A, B]" if first["type"] == "tuple_type" else first["msg"]
        raise UserError(f"{key} cannot be {first['input']!r}: {fix.removeprefix('Value error, ')}.") from error
    paths = {key: folder / value.expanduser() for key in given if isinstance(value := getattr(reader, key), Path)}
    return replace(reader, **paths)  # type: ignore[arg-type]


def _target(dataset: str) -> str:
    """The class of a shipped reader. A user's own is named in full, as in mylab.corpus.Flat."""
    if "." in dataset.strip("."):
        return dataset
    targets = {
        file.stem: plain_yaml.parse(file.read_bytes()).get("_target_") for file in CONFIG_FOLDER.glob("dataset/*.yaml")
    }
    readers = {name: target for name, target in targets.items() if target and name not in _MADE_OF_OTHERS}
    if (dataset := folded(dataset)) not in readers:
        raise UserError(f"a site's dataset cannot be '{dataset}'. {suggestion(dataset, readers)}")
    return readers[dataset]
