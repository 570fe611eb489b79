"""What a site decides for itself: its rules, and the settings of its own machine."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import yaml
from pydantic import ValidationError

from fl_aver.corpus.sites import Sites
from fl_aver.corpus.utterance import Modality
from fl_aver.errors import UserError, suggestion
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection.minimum import Minimum
from fl_aver.overrides import explained, load_study
from fl_aver.settings import Count, settings
from fl_aver.study.config import Study

_SITE_SETTINGS = ("dataset", "device", "cache_dir", "cache_limit_gb", "output_dir", "embeddings")


class Declined(Withheld):
    """The coordinator gets the reason, so that holds nothing of the site's data. `at_home` is for the site alone."""

    def __init__(self, reason: str, at_home: str = "") -> None:
        super().__init__(reason)
        self.at_home = at_home


@settings
class Rules:
    privacy: Minimum = Minimum()
    # No weights or statistics of these modalities leave the site, whatever the study says.
    never_share: tuple[Modality, ...] = ()
    # Whether the coordinator gets the site's scores and confusion counts for its report.
    share_counts: bool = True
    # Nothing is sent that was computed from fewer utterances than this: no class's sum, nor a difference of sums.
    fewest_utterances: Count = 5
    # Classes, files and hub models that the coordinator may name, beyond those that come with fl-aver.
    allow: tuple[str, ...] = ()


def read_rules(path: Path) -> Rules:
    try:
        fields, node = yaml.safe_load(text := path.read_bytes()) or {}, yaml.compose(text)
        # YAML would let an added `privacy:` line replace an earlier one, and so drop what that demands.
        if isinstance(node, yaml.MappingNode) and len(node.value) > len(fields):
            raise UserError(f"{path} has a rule twice. Write each once, with all that belongs to it below.")
        return Rules(**fields)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "unexpected_keyword_argument":
            raise UserError(f"{path}: there is no rule '{first['loc'][-1]}'. docs/deployment.md lists them.") from error
        raise UserError(f"{path}: {explained(error)}") from error
    except (yaml.YAMLError, TypeError) as error:
        raise UserError(f"{path} is not a YAML file of `rule: value` lines.") from error


def site_rules(folder: Path, file: Path | None = None) -> Rules:
    """Those in `file`, or else in the folder's site.yaml, or else the defaults."""
    return read_rules(file or folder / "site.yaml") if file or (folder / "site.yaml").exists() else Rules()


def site_settings(name: str, data: Path, overrides: Sequence[str], folder: Path) -> Study:
    """A study of which only the settings of this machine count. Of a file of sites, `name`'s entry is taken."""
    given = {override.partition("=")[0]: override for override in overrides}
    if foreign := [key for key in given if key.lstrip("+").partition(".")[0] not in _SITE_SETTINGS]:
        raise UserError(f"'{foreign[0]}' is for the coordinator to set. A site sets: {', '.join(_SITE_SETTINGS)}.")
    reader = "sites" if data.suffix in (".yaml", ".yml") else "manifest" if data.is_file() else "folder"
    own = load_study(list(({"dataset": f"dataset={reader}"} | given).values()))
    places = {key: folder / name for key, name in (("cache_dir", "cache"), ("output_dir", "runs")) if key not in given}
    dataset = replace(own.dataset, root=data)
    if isinstance(dataset, Sites):
        if name not in (entries := dataset.sites()):
            raise UserError(f"{data} has no entry for this site, '{name}'. {suggestion(name, entries)}")
        if any(key.lstrip("+").startswith("dataset.") for key in given):
            raise UserError(f"Write this site's dataset.* settings in its entry in {data}.")
        dataset = entries[name]
    return replace(own, dataset=dataset, **places)  # type: ignore[arg-type]
