"""Cutting rows into episodes. Every reader marks them with `last`, (rows,) flags on their last rows."""

import warnings
from collections.abc import Callable, Mapping

import numpy as np

from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import FIRST, STEP, TIME, is_usual

STARTS = f"{STEP}|{TIME}|{FIRST}"
"""The names of columns that may show where episodes start."""


class OneEpisodeWarning(UserWarning):
    """Nothing in a file marks its episodes, so all of it was read as one."""


def warn_of_one_episode(rows: int, where: object, fix: str) -> None:
    """Say that a file has no marks, and how to give some."""
    message = f"{where} was read as one episode of {rows:,} rows, as nothing in it marks episodes; {fix}"
    warnings.warn(message, OneEpisodeWarning, stacklevel=2)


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
        if is_usual(name, FIRST):
            last[known[values != 0] - 1] = True
        elif (np.diff(values) < 0).any():
            counts = is_usual(name, STEP) and (values % 1 == 0).all()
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


def at_fixed_length(rows: int, length: int, where: object) -> np.ndarray:
    """A flag on the last row of episodes that all have `length` rows."""
    if not isinstance(length, int) or length < 1 or rows % length:
        raise ValueError(f"{where} has {rows:,} rows, which episode_length={length!r} does not divide")
    return np.arange(1, rows + 1) % length == 0


def spans(last: np.ndarray, padded: np.ndarray, budget: Budget, where: object) -> list[slice]:
    """The rows of each episode. Padding is left out, and ends an episode, so that none has a gap."""
    starts = np.flatnonzero(~padded & np.append(True, (last | padded)[:-1]))
    stops = np.flatnonzero(~padded & np.append(last[:-1] | padded[1:], True)) + 1
    budget.take_episodes(len(starts), where)
    return list(map(slice, starts.tolist(), stops.tolist()))
