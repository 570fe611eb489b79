"""Errors that users can fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Names the cause and the fix in a line or two. Entry points print it without a traceback."""


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or lists some when none is near."""
    names = sorted(valid)
    if nearest := get_close_matches(wrong, names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
