"""Sample efficiency: η(c) = n(baseline, c) / n(agent, c), equation 16 of Schäfer et al.

n is the fewest demonstrations whose mean score reaches the fraction c of the best mean score of any agent.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pidm_agents.base.intervals import RESAMPLES


def fewest_demos(curves: Mapping[str, pd.DataFrame], level: float) -> dict[str, np.ndarray]:
    """Each agent's n(`level`): first from the scores, then from `RESAMPLES` resamplings of the seeds.

    A curve has a row a number of demonstrations and a column a seed. n is infinite where the level is
    not reached. Agents with the same seeds are resampled alike, since they shared subsets and starts.
    """
    means = {name: _resampled_means(curve) for name, curve in curves.items()}
    best = np.max([mean.max(axis=1) for mean in means.values()], axis=0)
    needed = best - (1 - level) * np.abs(best) - 1e-12  # the same as level * best, where scores are positive
    return {
        name: np.where(mean >= needed[:, None], curves[name].index.to_numpy(float), np.inf).min(axis=1)
        for name, mean in means.items()
    }


def ratio(baseline: np.ndarray, agent: np.ndarray) -> np.ndarray:
    """η from two results of `fewest_demos`: infinite or 0 where one never gets there, NaN where neither."""
    with np.errstate(invalid="ignore"):
        return baseline / agent


def _resampled_means(curve: pd.DataFrame) -> np.ndarray:
    """(1 + RESAMPLES, sizes). A missing score, as of a failed trial, is left out."""
    seeds = curve.shape[1]
    draws = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES)
    weights = np.vstack([np.ones(seeds), draws])
    counts = weights @ curve.notna().to_numpy(float).T
    totals = weights @ curve.fillna(0).to_numpy(float).T
    return np.where(counts > 0, totals / np.maximum(counts, 1), -np.inf)
