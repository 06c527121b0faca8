"""Repairing a tracker's faults column by column, as is needed before the points are known."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter

from pidm_agents.data.dataset import Dataset

JUMP = 3  # times a column's usual large step: a reading this far from its neighbours is a glitch


def repaired(dataset: Dataset, limit: int) -> Dataset:
    """`dataset` without dropouts to zero, and jumps of a step or two, in the episodes before row `limit`."""
    observations = dataset.observations.copy()
    for first in np.unique(dataset.first[:limit]):
        rows = slice(first, dataset.last[first] + 1)
        observations[rows] = _repaired(observations[rows])
    return replace(dataset, observations=observations)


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
    for end, inner in ((np.s_[:2], np.s_[2:5]), (np.s_[-2:], np.s_[-5:-2])):  # where it may be fastest
        limits[end] = np.maximum(limits[end], 3 * JUMP * abs(np.diff(bridged[inner], axis=0)).min(axis=0))
    bridged = np.where(abs(bridged - smooth) > limits, smooth, bridged)
    return np.where(abs(values - bridged) > usual, bridged, values)
