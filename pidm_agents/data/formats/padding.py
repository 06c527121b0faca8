"""Rows that only fill an array up to its length, and are no steps."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Episode
from pidm_agents.data.episode import sliced
from pidm_agents.data.formats.names import PADDING, is_usual

_OWNER = r"((actions?|obs|observations?|states?|observation\.state|timestep)[_.])?"
FLAGS = rf"{_OWNER}({PADDING})"
"""The names of flags that are set on padding."""
MASKS = rf"{_OWNER}(((valid|attention|pad|padding)_)?masks?|(is_)?valids?|pad|filled)"
"""The names of masks that may mark padding, by ones or by zeros, but that people also use for other ends."""
MARKS = f"{FLAGS}|{MASKS}"


def padded_rows(marks: Mapping[str, np.ndarray], recorded: Sequence[np.ndarray], where: object) -> np.ndarray:
    """Returns (rows,) whether `marks`, named as in `MARKS`, call each row of the `recorded` arrays padding.

    A mask counts only if all the rows on one side of it hold filler.
    """
    padded = np.zeros(len(recorded[0]), bool)
    for name, values in marks.items():
        if values.dtype.kind not in "biuf" or values.shape[:1] != padded.shape or not values.size:
            continue
        # A flag for each action of a chunk starts with that of the row's own action.
        flag = np.nan_to_num(values.reshape(len(padded), -1)[:, 0])
        if not np.isin(flag, (0, 1)).all():
            continue
        if is_usual(name, FLAGS):
            padded |= flag == 1
        elif values.size == len(flag) and flag.any() and not flag.all():
            sides = (flag == side for side in (0, 1))
            padded |= next((side for side in sides if _is_filler(recorded, np.flatnonzero(side))), False)
    if padded.all():
        raise ValueError(f"{where} has no steps: all its rows are flagged as padding")
    return padded


def _is_filler(recorded: Sequence[np.ndarray], rows: np.ndarray) -> bool:
    """Whether `rows` of every array hold only zeros, NaN or one other value, or repeat the row before."""

    def holds_filler(array: np.ndarray) -> bool:
        own = array[rows]
        constant = len(rows) > 1 and (own == own.flat[0]).all()
        return bool(constant or not np.nan_to_num(own).any() or np.array_equal(own, array[rows - 1]))

    return all(map(holds_filler, recorded))


def without_unwritten_rows(episodes: Sequence[Episode]) -> list[Episode]:
    """Cut off the zeros that a recorder leaves in the rows that it allocated and did not reach."""
    lengths = [_written_rows(episode) for episode in episodes]
    # An episode of zeros alone is unwritten only if it follows everything that was written.
    last = max(
        (i for i, episode in enumerate(episodes) if lengths[i] != 0 and len(episode)), default=len(episodes)
    )
    lengths = [None if rows == 0 and i <= last else rows for i, rows in enumerate(lengths)]
    cut = [(episode, rows) for episode, rows in zip(episodes, lengths, strict=True) if rows is not None]
    if not cut:
        return list(episodes)
    warnings.warn(
        f"{cut[0][0].name} holds only zeros from row {cut[0][1]:,} on; such rows were left out as never "
        "written, so pass sparse=true if they are steps",
        stacklevel=2,
    )
    return [
        episode if rows is None else sliced(episode, slice(rows))
        for episode, rows in zip(episodes, lengths, strict=True)
        if rows != 0
    ]


def _written_rows(episode: Episode) -> int | None:
    """The number of rows before the zeros that end an episode, or `None` if all its rows are real."""
    seen = [leaf for _, leaf in trees.leaves(episode.observations)]
    arrays = seen if episode.actions is None else [*seen, episode.actions]
    if any(a[-2:].any() for a in arrays) or len(seen[0]) < 2 or all(a.dtype.kind != "f" for a in arrays):
        return None
    filled = np.any([leaf.reshape(len(leaf), -1).any(axis=1) for leaf in seen], axis=0)
    if episode.actions is not None:
        filled[: len(episode)] |= episode.actions.reshape(len(episode), -1).any(axis=1)
    rows = int(np.flatnonzero(filled).max(initial=-1)) + 1
    if not filled[:rows].all() or (rows > 1 and all(_settles_at_zero(leaf[:rows]) for leaf in seen)):
        return None
    return rows


def _settles_at_zero(values: np.ndarray) -> bool:
    """Whether zero is where every column was heading, as when a controller reaches the origin and rests."""
    sizes = np.abs(values[-3:].astype(float))
    arriving = (np.diff(sizes, axis=0) <= 0).all(axis=0) & (sizes[-1] <= 1.5 * (sizes[-2] - sizes[-1]))
    return bool((arriving | (sizes[-1] <= 0.01 * np.abs(values).max(axis=0))).all())
