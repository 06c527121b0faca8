"""Confidence intervals."""

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000


def mean_interval(values: ArrayLike, level: float = 0.95) -> tuple[float, float]:
    """A seeded percentile-bootstrap interval for the mean. One value gives (NaN, NaN)."""
    sample = np.asarray(values, dtype=float)
    if len(sample) < 2:
        return float("nan"), float("nan")
    rng = np.random.default_rng(0)
    means = [
        sample[rng.integers(len(sample), size=(100, len(sample)))].mean(1) for _ in range(RESAMPLES // 100)
    ]
    low, high = np.quantile(means, [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)


def seed_interval(values: ArrayLike) -> tuple[float, float]:
    """A 95% interval for a mean over seeds: the bootstrap's or, below ten, where that is too narrow, t's."""
    sample = np.asarray(values, dtype=float)
    if not 1 < len(sample) < 10:
        return mean_interval(sample)
    from scipy.special import stdtrit

    half = stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / np.sqrt(len(sample))
    return float(sample.mean() - half), float(sample.mean() + half)
