"""Confidence intervals."""

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000
Bounds = tuple[float, float]  # the lowest and the highest value that a quantity can take
SHARE: Bounds = (0.0, 1.0)
NON_NEGATIVE: Bounds = (0.0, np.inf)
UNBOUNDED: Bounds = (-np.inf, np.inf)


def score_bounds(scores: ArrayLike) -> Bounds:
    """`SHARE` if all `scores` lie between 0 and 1, as success rates do, and otherwise `UNBOUNDED`."""
    values = np.asarray(scores, dtype=float)
    return UNBOUNDED if ((values < 0) | (values > 1)).any() else SHARE


def difference_bounds(bounds: Bounds) -> Bounds:
    """The bounds of a difference between two quantities that each have `bounds`."""
    return bounds[0] - bounds[1], bounds[1] - bounds[0]


def mean_interval(values: ArrayLike) -> tuple[float, float]:
    """A seeded 95% percentile-bootstrap interval for the mean. One value gives (NaN, NaN).

    It never leaves the range of `values`.
    """
    sample = np.asarray(values, dtype=float)
    if len(sample) < 2:
        return float("nan"), float("nan")
    rng = np.random.default_rng(0)
    means = [
        sample[rng.integers(len(sample), size=(100, len(sample)))].mean(1) for _ in range(RESAMPLES // 100)
    ]
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)


def seed_interval(values: ArrayLike, bounds: Bounds | None = None) -> tuple[float, float]:
    """A 95% interval for a mean over seeds: Student's t below ten seeds, and a bootstrap from ten on.

    The interval is cut at `bounds`, which loses no coverage. They default to the `score_bounds` of
    `values`, so pass them for anything that is not a score, such as a difference of scores.
    """
    sample = np.asarray(values, dtype=float)
    if not 1 < len(sample) < 10:
        return mean_interval(sample)
    from scipy.special import stdtrit

    half = stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / np.sqrt(len(sample))
    low, high = np.clip([sample.mean() - half, sample.mean() + half], *(bounds or score_bounds(sample)))
    return float(low), float(high)
