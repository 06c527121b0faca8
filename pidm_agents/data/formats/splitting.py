"""Cutting rows that run on from episode to episode."""

import re
import warnings
from collections.abc import Callable, Mapping

import numpy as np

from pidm_agents.data.formats.names import FIRST, STEP, TIME, plain

STARTS = f"{STEP}|{TIME}|{FIRST}"
"""The names of columns that may show where episodes start."""


class OneEpisodeWarning(UserWarning):
    """Nothing in a file marks its episodes, so all of it was read as one."""


def warn_of_one_episode(rows: int, where: object, fix: str) -> None:
    """Say that a file has no marks, and how to give some."""
    message = f"{where} was read as one episode of {rows:,} rows, as nothing in it marks episodes; {fix}"
    warnings.warn(message, OneEpisodeWarning, stacklevel=2)


def ends_from_flags(last: np.ndarray) -> np.ndarray:
    """Each episode's exclusive end, from a flag on its last row. The file's last row ends one too."""
    return np.append(np.flatnonzero(last[:-1]) + 1, len(last))


def before_starts(columns: Mapping[str, np.ndarray], rows: int, place: Callable[[int], str]) -> np.ndarray:
    """Returns (rows,) whether a new episode follows each row, by `columns` that are named as in `STARTS`.

    One starts on a first-row flag, and where a step count or a clock falls most of the way back.
    """
    last = np.zeros(rows, bool)
    for name, column in columns.items():
        if column.dtype.kind not in "biuf" or column.size != rows:
            continue
        known = np.flatnonzero(np.isfinite(column))
        values = column.ravel()[known].astype(float)
        if re.fullmatch(FIRST, plain(name)):
            last[known[values != 0] - 1] = True
        elif (np.diff(values) < 0).any():
            counts = bool(re.fullmatch(STEP, plain(name))) and (values % 1 == 0).all()
            values -= values.min()
            falls = np.diff(values) <= 0 if counts else np.diff(values) < 0
            disordered = falls & (values[1:] > 0.5 * values[:-1])
            if counts and disordered.any():
                raise ValueError(
                    f"{place(known[1:][disordered][0])}: {name!r} neither counts up nor starts again; "
                    "put the rows in order, give each an episode id, or pass episode=false to keep them so"
                )
            if not disordered.any():
                last[known[1:][falls] - 1] = True
    last[-1] = False
    return last


def changes(ids: np.ndarray) -> np.ndarray:
    """A flag on each row whose id differs from that of the next."""
    return np.append(ids[1:] != ids[:-1], True)


def ends_from_length(rows: int, length: int, where: object) -> np.ndarray:
    """The ends of episodes that all have `length` rows."""
    if not isinstance(length, int) or length < 1 or rows % length:
        raise ValueError(f"{where} has {rows:,} rows, which episode_length={length!r} does not divide")
    return np.arange(length, rows + 1, length)


def spans(ends: np.ndarray) -> list[slice]:
    """The rows of each episode."""
    stops = ends.tolist()
    return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
