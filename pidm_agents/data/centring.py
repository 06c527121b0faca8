"""Moving large coordinates, as on a map, near zero in float64, before float32 would blur them."""

import numpy as np
from gymnasium import spaces

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.spaces import as_rows, categories, row_width

FAR = 1e3  # times their range: float32 resolves coordinates this far out to a ten-thousandth of it
LARGE = 1e4  # beyond this, a value with so small a range is a coordinate, and not an object at rest
EPOCH = 1e9  # a value beyond this that only grows is the time of day


def origin_of(demos: Demonstrations, space: spaces.Space) -> np.ndarray:
    """`find_origin` for the observations of `demos`. Those that were recorded in float32 have none."""
    if all(
        leaf.dtype.itemsize < 4 or leaf.dtype == np.float32 for _, leaf in trees.leaves(demos[0].observations)
    ):
        return np.zeros(row_width(space))
    rows = [as_rows(space, e.observations, f"the observations of {e.name}", np.float64) for e in demos]
    return find_origin(np.vstack(rows)) * (categories(space)[1] == 0)


def find_origin(rows: np.ndarray) -> np.ndarray:
    """(columns,) what to subtract from (N, columns) float64 observations; 0 for most columns.

    Columns with nearly the same values share an origin, so the offsets between points stay as they are.
    """
    low, high = rows.min(axis=0), rows.max(axis=0)
    is_clock = (low > EPOCH) & (np.diff(rows, axis=0) >= 0).all(axis=0) & (high > low)
    far = np.flatnonzero((np.minimum(abs(low), abs(high)) > FAR * (high - low)) & ~is_clock)
    far, origin = far[np.argsort(low[far])], np.zeros(rows.shape[1])
    for group in np.split(far, np.flatnonzero(np.diff(low[far]) > abs(low[far][1:]) / FAR) + 1):
        if len(group) and (high - low)[group].any():
            lowest, span = low[group].min(), high[group].max() - low[group].min()
            if abs(lowest) > LARGE or (abs(lowest) > 2 and _travels(rows[:, group])):
                step = 10 ** np.ceil(np.log10(span))
                origin[group] = step * (np.floor(lowest / step) - 1)  # a point at zero would count as absent
    return origin


def _travels(values: np.ndarray) -> bool:
    """Whether any column moves smoothly all the time, as a latitude does, and neither settles nor jitters."""
    quartiles, span = np.quantile(values, [0.25, 0.75], axis=0), np.ptp(values, axis=0)
    steps = np.median(abs(np.diff(values, axis=0)), axis=0)
    smooth = (steps > 0) & (steps < 0.1 * span) & (quartiles[1] - quartiles[0] > 0.1 * span)
    return bool((smooth & (span > 1e-6 * abs(values[0]))).any())
