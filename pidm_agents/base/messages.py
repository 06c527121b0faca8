"""Wording for messages: counts, and guesses at what a user meant to type."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_SHOWN = 40  # a table may have thousands of columns


def counted(number: int, noun: str) -> str:
    """As in "1 episode" and "1,080 steps"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """An error line for a `name` that is not among `known`, with the closest one if any is close."""
    names = sorted(known)
    lowered = {option.lower(): option for option in names}
    if close := get_close_matches(str(name).lower(), lowered, n=1):
        return f"unknown {kind} {name!r}; did you mean {lowered[close[0]]!r}?"
    shown = [*names[:MAX_SHOWN], f"and {len(names) - MAX_SHOWN} more"] if len(names) > MAX_SHOWN else names
    return f"unknown {kind} {name!r}; choose from: {', '.join(shown) or '(there are none)'}"
