"""YAML in which names stay names: speaker 010 is not the number 8, and the site `no` is not False."""

import re
from typing import Annotated, Any, ClassVar

import yaml
from pydantic import BeforeValidator


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, form) for tag, form in kinds if tag.endswith((":null", ":merge"))]
        for first, kinds in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' stands twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse(text: str | bytes) -> Any:
    """Maps, lists, None and text. A mistake raises ValueError, with its line."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}{error.problem}") from error
    except yaml.YAMLError as error:
        raise ValueError("it is not text in UTF-8") from error


def _as_map(value: Any) -> Any:
    """From the command line a map comes as text, where a colon needs no space after it."""
    if not isinstance(value, str):
        return value
    try:
        value = parse(re.sub(r"""("[^"]*"|'[^']*')|:""", lambda found: found[1] or ": ", value))
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ValueError("write it as {NAME: NAME, NAME: NAME}, with quotes round the whole override")
    return value


NameMap = Annotated[dict[str, str | None], BeforeValidator(_as_map)]
