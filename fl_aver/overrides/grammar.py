"""From overrides as people type them to Hydra's grammar, which refuses accents and reads names as numbers."""

import re
from collections.abc import Sequence
from contextlib import suppress

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from fl_aver.corpus.utterance import MODALITIES
from fl_aver.errors import UserError
from fl_aver.progress import console

GROUPS = ("experiment", "dataset", "split", "partition", *MODALITIES, "fusion", "strategy", "privacy", "runtime")
_PATH_KEY = re.compile(
    r"output_dir|cache_dir|dataset\.(\w+\.)*(root|media|pattern)|split\.files|(audio|video|text)\.weights"
)
_MAP_KEY = re.compile(r"dataset\.(\w+\.)*(labels|columns)")
_NAMES_KEY = re.compile(r"dataset\.(\w+\.)*(speakers|emotions|tiers)|split\.test_speakers")
# An item of a list: text in quotes, or the bare text between two of its brackets and commas.
_ITEM = re.compile(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|(?P<bare>[^\[\],\s](?:[^\[\],]*[^\[\],\s])?)""")


def as_meant(override: str, sweeping: bool) -> str:
    written, equals, value = override.partition("=")
    key = written.lstrip("+")
    if key in ("hydra.run.dir", "hydra.sweep.dir"):
        console.print(f"{key} has no effect here. Use output_dir to choose the folder.")
    if key in GROUPS and value in ("null", ""):
        raise UserError(f"{key} needs a choice{f', such as {key}=none' if key in MODALITIES else ''}.")
    if key == "experiment":
        # Hydra's own guide writes +experiment=..., which it refuses where the group is already listed.
        return f"{key}={value}"
    if _NAMES_KEY.fullmatch(key) and value.startswith("["):
        # As text, a speaker 1_0 does not become the number 10.
        return f"{written}={_ITEM.sub(lambda item: quoted(item[0]) if item['bare'] else item[0], value)}"
    if _MAP_KEY.fullmatch(key) and value.startswith("{"):
        # Hydra's maps cannot have a key with an accent or a leading zero, so the reader gets the text.
        maps = re.split(r"(?<=}),\s*(?={)", value) if sweeping else [value]
        return f"++{key}={','.join(map(quoted, maps))}"
    if _MAP_KEY.fullmatch(key.rpartition(".")[0]):
        written = f"++{key}"
        override = f"{written}={value}"
    is_path = _PATH_KEY.fullmatch(key)
    if is_path and not value:
        raise UserError(f"{key} is empty, as an unset shell variable would leave it. Give it a value.")
    if not equals or value == "null" or value.startswith(("'", '"')):
        return override
    if not is_path or (sweeping and "," in value):
        with suppress(UserError):
            parse([override])
            return override
        if value.startswith(("[", "{")):
            return override
    return f"{written}={','.join(map(quoted, value.split(',') if sweeping else [value]))}"


def quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def parse(overrides: Sequence[str]) -> list[Override]:
    parser, parsed = OverridesParser.create(), []
    for override in overrides:
        try:
            parsed += parser.parse_overrides([override])
        except HydraException as error:
            raise UserError(
                f"Cannot read the override {override!r}. Write KEY=VALUE or KEY=[A,B], and put quotes around text "
                "with special characters, as in \"KEY='a=b'\"."
            ) from error
    return parsed
