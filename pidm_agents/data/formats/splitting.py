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


def one_episode(rows: int, where: object, fix: str) -> np.ndarray:
    """The ends of a file that has no marks, with a warning that says how to give some."""
    message = f"{where} was read as one episode of {rows:,} rows, as nothing in it marks episodes; {fix}"
    warnings.warn(message, OneEpisodeWarning, stacklevel=2)
    return np.array([rows])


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
        values = column.ravel().astype(float)
        if re.fullmatch(FIRST, plain(name)):
            last[:-1] |= np.nan_to_num(values[1:]) != 0
        elif (np.diff(values) < 0).any():
            counts = bool(re.fullmatch(STEP, plain(name))) and (np.nan_to_num(values) % 1 == 0).all()
            values -= np.nanmin(values)
            falls = np.diff(values) <= 0 if counts else np.diff(values) < 0
            disordered = falls & (values[1:] > 0.5 * values[:-1])
            if counts and disordered.any():
                raise ValueError(
                    f"{place(int(disordered.argmax()) + 1)}: {name!r} neither counts up nor starts again; "
                    "put the rows in order, give each an episode id, or pass episode=false to keep them so"
                )
            last[:-1] |= falls & ~disordered.any()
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
