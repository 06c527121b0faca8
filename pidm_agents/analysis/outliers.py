"""Episodes that are unlike the rest."""

import numpy as np
from scipy.spatial import cKDTree

from pidm_agents.analysis.action_timing import unexplained_actions, unexplained_by_flow
from pidm_agents.analysis.transitions import Transitions
from pidm_agents.data.dataset import spread_out
from pidm_agents.data.demonstrations import Demonstrations

MIN_EPISODES = 8  # that are needed to say what is usual
FOLDS = 5


def outlying_episodes(
    demos: Demonstrations, data: Transitions | None, flow: np.ndarray | None = None
) -> dict[str, list[int]]:
    """For each way of being unusual, the numbers of the episodes that are. `data` holds their triples.

    An episode must lie three interquartile ranges outside the quartiles, and also far from the median in
    absolute terms, so that a very regular demonstrator is not blamed for small differences. `flow` is the
    `optical_flow` of any images.
    """
    lengths = np.log([max(len(episode), 1) for episode in demos])
    returns = np.array([np.nan if e.rewards is None else e.rewards.sum(dtype=float) for e in demos])
    known = returns[~np.isnan(returns)]
    sizes = np.maximum(np.abs(returns), abs(np.median(known)) if len(known) else 0)
    found = {
        "far longer than the others": _above(lengths, np.log(2)),
        "far shorter than the others": _above(-lengths, np.log(2)),
        "a far lower return than the others": _above(-returns, 2 / 3 * sizes),
    }
    if data is not None:
        episodes = np.unique(data.dataset.first).searchsorted(data.dataset.first[data.rows])
        distances = _medians(*_distances_to_others(data, episodes), len(demos))
        found["states far from those of the others"] = _above(np.log(distances + 0.1), np.log(8))
        errors = _medians(episodes, unexplained_actions(data), len(demos))
        unusual = _above(np.log(errors + 0.1), np.log(4))
        if flow is not None:
            measured, unexplained = unexplained_by_flow(data, flow)
            errors = _medians(episodes[measured], unexplained, len(demos))
            unusual = sorted({*unusual, *_above(np.log(errors + 0.1), np.log(4))})
        found["actions with another effect than in the others"] = unusual
    return {reason: numbers for reason, numbers in found.items() if numbers}


def _above(values: np.ndarray, margin: float | np.ndarray) -> list[int]:
    """Where `values` pass Tukey's outer fence, and the median by `margin`. NaN stands for unknown."""
    if np.isfinite(values).sum() < MIN_EPISODES:
        return []
    low, middle, high = np.nanquantile(values, [0.25, 0.5, 0.75])
    return np.flatnonzero((values > high + 3 * (high - low)) & (values > middle + margin)).tolist()


def _distances_to_others(data: Transitions, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a sample of states, their episodes and their distances to the nearest state of other episodes."""
    asked = spread_out(np.arange(len(data)), 5000)
    distances, parts = np.zeros(len(asked)), np.split(data.states, np.flatnonzero(np.diff(episodes)) + 1)
    # Where an idle joint was parked, or where a goal lay, says nothing of how an episode went.
    parked = np.subtract(*np.quantile([part.mean(axis=0) for part in parts], [0.75, 0.25], axis=0))
    states = data.states[:, np.median([part.std(axis=0) for part in parts], axis=0) >= 0.25 * parked]
    for fold in range(FOLDS):
        known = spread_out(np.flatnonzero(episodes % FOLDS != fold), 10_000)
        own = episodes[asked] % FOLDS == fold
        if len(known) and states.shape[1]:
            tree = cKDTree(states[known], balanced_tree=False)
            distances[own] = tree.query(states[asked[own]])[0]
    return episodes[asked], distances


def _medians(episodes: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """(count,) each episode's median value, or NaN where it has fewer than ten."""
    groups = np.split(values, episodes.searchsorted(np.arange(1, count)))
    return np.array([np.median(group) if len(group) >= 10 else np.nan for group in groups])
