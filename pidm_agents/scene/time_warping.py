"""Putting paths of different lengths on one clock."""

import numpy as np
from scipy.spatial.distance import cdist

from pidm_agents.scene.joints import TINY

STAGES = 100  # of that clock


def aligned(paths: list[np.ndarray], scale: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The (episodes, `STAGES`, joints) paths on one clock, and for each, the stage of each of its rows.

    The clock runs half by time and half by distance, and is then warped to fit the paths' mean.
    """
    stages = []
    for path in paths:
        travel = np.r_[0, np.linalg.norm(np.diff(path * scale, axis=0), axis=1).cumsum()]
        stages.append((travel / (travel[-1] + TINY) + np.linspace(0, 1, len(path))) / 2 * (STAGES - 1))
    grid = np.arange(STAGES)

    def resampled() -> np.ndarray:
        return np.array(
            [[np.interp(grid, at, joint) for joint in path.T] for at, path in zip(stages, paths, strict=True)]
        ).transpose(0, 2, 1)

    even = resampled() * scale
    moves = np.diff(even, axis=1, append=even[:, -1:])
    for i, own in enumerate(moves):
        warp = _warp(cdist(own, moves.mean(axis=0), "sqeuclidean"))
        stages[i] = np.interp(stages[i], grid, 0.9 * warp + 0.1 * grid)
    return resampled(), stages


def _warp(costs: np.ndarray) -> np.ndarray:
    """Dynamic time warping: each row's column, from the first to the last, by 0 to 2 columns a row."""
    total, choices = np.r_[0, np.full(STAGES - 1, np.inf)], []
    uneven = 0.3 * costs.mean() * np.array([[1], [0], [1]]) + np.array([[TINY], [0], [TINY]])
    for cost in costs[1:]:
        arrivals = np.array([np.r_[[np.inf] * jump, total][:STAGES] for jump in range(3)]) + uneven
        choices.append(arrivals.argmin(axis=0))
        total = arrivals.min(axis=0) + cost
    columns = [STAGES - 1]
    for choice in reversed(choices):
        columns.append(columns[-1] - choice[columns[-1]])
    return np.array(columns[::-1], dtype=float)
