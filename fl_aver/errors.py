"""Errors that users can fix."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """Names the cause and the fix in a line or two. Entry points print it without a traceback."""


def suggestion(wrong: str, valid: Iterable[str], listed: Iterable[str] = ()) -> str:
    """A sentence that offers the nearest valid name. When none is near it lists some, or else those `listed`."""
    names = sorted(valid)
    if nearest := get_close_matches(wrong, names, n=1, cutoff=0.7):
        return f"Did you mean '{nearest[0]}'?"
    names = sorted(listed) or names
    rest = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f"Choose from: {', '.join(names[:20])}{rest}."


def describe_failure(error: BaseException) -> str | None:
    """The message for a failure that a user can fix, such as a full disk. Anything else is a bug, and has none."""
    return str(error) if isinstance(error, UserError | OSError) else None


@contextmanager
def exit_on_failure() -> Iterator[None]:
    """For entry points."""
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}. This command needs it: install its package, or fl-aver with all dependencies.")
    except Exception as error:
        if (message := describe_failure(error)) is None:
            raise
        sys.exit(f"Error: {message}")
