"""Repairing a tracker's faults column by column, as is needed before the points are known, or by points."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter

from pidm_agents.data.dataset import Dataset
from pidm_agents.scene.syntax import Point

JUMP = 3  # times a column's usual large step: a reading this far from its neighbours is a glitch


def repaired(dataset: Dataset, limit: int) -> Dataset:
    """`dataset` without dropouts to zero, and jumps of a step or two, in the episodes before row `limit`."""
    observations = dataset.observations.copy()
    for first in np.unique(dataset.first[:limit]):
        rows = slice(first, dataset.last[first] + 1)
        observations[rows] = _repaired(observations[rows])
    return replace(dataset, observations=observations)


def repaired_scene(
    dataset: Dataset, points: Sequence[Point], hands: int, with_hands: Callable[[np.ndarray], np.ndarray]
) -> Dataset:
    """All of it `repaired`. An object that drops out, and comes back beside the same hand, went with it.

    `points` start with the `hands`, and are in the rows that `with_hands` makes of observations.
    """
    mended = repaired(dataset, len(dataset))
    rows = with_hands(mended.observations)
    carriers = np.array([rows[:, point.columns] for point in points[:hands]])
    carriers = np.concatenate([0 * carriers[:1], carriers])  # the world is one too
    for columns in (list(point.columns) for point in points[hands:]):
        lost = ~dataset.observations[:, columns].any(axis=1) & rows[:, columns].any(axis=1)
        for start, stop in np.flatnonzero(np.diff(lost, prepend=False, append=False)).reshape(-1, 2):
            if dataset.first[start] < start and stop <= dataset.last[start]:
                before, after = (rows[row, columns] - carriers[:, row] for row in (start - 1, stop))
                own = np.linalg.norm(after - before, axis=1).argmin()
                offsets = np.linspace(before[own], after[own], stop - start + 2)[1:-1]
                mended.observations[start:stop, columns] = carriers[own, start:stop] + offsets
    return mended


def _repaired(values: np.ndarray) -> np.ndarray:
    """One episode's (steps, columns) readings. Those that are not at fault stay exactly as they are."""
    if len(values) < 6:
        return values
    steps, bridged = np.arange(len(values)), values.copy()
    zero = np.pad((values == 0) & ((values == 0).mean(axis=0) < 0.5), ((0, 0), (1, 1)))
    lost = zero[:, 1:-1] & (zero[:, :-2] | zero[:, 2:])  # a point is lost in more than one column
    for column in np.flatnonzero(lost.any(axis=0)):
        seen = ~lost[:, column]
        bridged[:, column] = np.interp(steps, steps[seen], values[seen, column])
    # At either end, a glitch of two steps would outvote its mirror image.
    smooth = median_filter(bridged, (5, 1), mode="mirror")
    usual = np.quantile(abs(np.diff(smooth, axis=0)), 0.9, axis=0)
    smooth[:2], smooth[-2:] = np.median(bridged[:5], axis=0), np.median(bridged[-5:], axis=0)
    limits = np.tile(JUMP * usual, (len(values), 1))
    for end, inwards in ((np.s_[:2], np.s_[:5]), (np.s_[-2:], np.s_[:-6:-1])):  # where it may be fastest
        moves = abs(np.diff(bridged[inwards], axis=0))
        gradual = (moves[:-1] <= JUMP * moves[1:]).all(axis=0)  # as when a quick servo settles
        limits[end] = np.where(gradual, np.inf, np.maximum(limits[end], 3 * JUMP * moves[2:].min(axis=0)))
    bridged = np.where(abs(bridged - smooth) > limits, smooth, bridged)
    return np.where(abs(values - bridged) > usual, bridged, values)
