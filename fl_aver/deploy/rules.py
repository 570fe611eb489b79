"""A site's own file: the terms on which it takes part."""

from pathlib import Path

import yaml
from pydantic import ValidationError

from fl_aver.corpus.utterance import Modality
from fl_aver.errors import UserError
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection.minimum import Minimum
from fl_aver.overrides import explained
from fl_aver.settings import Count, settings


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
