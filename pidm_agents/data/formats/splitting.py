"""Cutting rows that run on from episode to episode."""

import warnings

import numpy as np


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
