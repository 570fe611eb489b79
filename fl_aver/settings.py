"""Frozen, validated dataclasses, and plugins that a config names through `_target_`."""

import dataclasses
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Self, cast, dataclass_transform

import pydantic
from pydantic import BeforeValidator, Field, PlainSerializer

from fl_aver.errors import UserError

Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]

_RULES = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
def settings[T](cls: type[T]) -> type[T]:
    """Makes a frozen dataclass whose fields are checked against their annotations.

    Args:
        cls: A class with annotated fields, such as a subclass of `Strategy`. Each field becomes an override.

    Returns:
        The class, whose fields are given by keyword.
    """
    return pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=_RULES)  # type: ignore[return-value]


@cache
def _adapter(cls: type) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(cls)


def plain(value: object) -> dict[str, Any]:
    """A settings object as JSON data, from which `type(value)(**data)` rebuilds it."""
    return _adapter(cast(Any, type(value))).dump_python(value, mode="json")


class Plugin:
    """Base of each kind of part that users can supply from their own package."""

    def describe(self) -> dict[str, Any]:
        return {"_target_": f"{type(self).__module__}.{type(self).__qualname__}", **plain(self)}

    @classmethod
    def build(cls, described: Mapping[str, Any]) -> Self:
        """The inverse of `describe`. Only a subclass of this kind is ever called."""
        if not isinstance(described, Mapping):
            raise ValueError("choose it by name, as in audio=cnn")
        fields = dict(described)
        name = fields.pop("_target_", None)
        try:
            # With a colon, an import that fails inside the module is reported as it is.
            target = pkgutil.resolve_name(":".join(str(name).rsplit(".", 1)))
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(f"Cannot import _target_ '{name}': {error}. Is its package installed?") from error
        if not (isinstance(target, type) and issubclass(target, cls)):
            raise UserError(f"_target_ '{name}' must be a subclass of {cls.__module__}.{cls.__name__}.")
        return target(**fields)


def pluggable(kind: type[Plugin]) -> Any:
    """Marks a field, as in `Annotated[Branch, pluggable(Branch)]`, that holds any subclass of `kind`."""
    return _Pluggable(kind)


@dataclasses.dataclass(frozen=True)
class _Pluggable:
    kind: type[Plugin]

    def __get_pydantic_core_schema__(self, _source: Any, handler: pydantic.GetCoreSchemaHandler) -> Any:
        built = BeforeValidator(lambda value: value if isinstance(value, self.kind) else self.kind.build(value))
        return handler.generate_schema(Annotated[Any, built, PlainSerializer(self.kind.describe)])
