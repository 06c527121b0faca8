"""How well the nearest-state predictor (equation 15 of Schäfer et al.) predicts held-out episodes."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import cKDTree

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations


def held_out_error(
    train_demos: Demonstrations, test_demos: Demonstrations, match_on: Sequence[int] = (), k: int = 1
) -> float:
    """The root mean square distance, in raw units, between predicted and true futures of `test_demos`.

    The prediction is the state `k` steps after the nearest state of `train_demos` in the same phase,
    which is the values of the `match_on` columns. A phase that `train_demos` never reached borrows the
    nearest one. An episode that ends sooner than `k` steps ahead gives its last state.
    """
    if not (isinstance(k, int | np.integer) and k >= 1):
        raise ValueError(f"k must be a whole number, 1 or more, not {k!r}")
    (known, known_futures), (asked, futures) = _pairs(train_demos, k), _pairs(test_demos, k)
    width, columns = known.shape[1], list(match_on)
    if asked.shape[1] != width:
        raise ValueError(
            f"train_demos have {width} columns and test_demos {asked.shape[1]}; give episodes of one task"
        )
    if outside := [column for column in columns if not 0 <= column < width]:
        raise ValueError(f"match_on names column {outside[0]}, but the columns are 0 to {width - 1}")

    searched = (known != known[0]).any(axis=0)  # a constant column is equally far from every candidate
    searched[columns] = False
    searched[0] |= not searched.any()  # a tree needs one column
    known_phases, asked_phases = _phases(known[:, columns]), _phases(asked[:, columns])
    labels = np.array([known[rows[0], columns] for rows in known_phases])
    nearest = np.empty(len(asked), dtype=np.intp)
    for rows in asked_phases:
        candidates = known_phases[np.square(labels - asked[rows[0], columns]).sum(axis=1).argmin()]
        tree = cKDTree(known[candidates][:, searched], balanced_tree=False, compact_nodes=False)
        nearest[rows] = candidates[tree.query(asked[rows][:, searched])[1]]
    return float(np.sqrt(np.square(known_futures[nearest] - futures, dtype=float).sum() / len(asked)))


def _pairs(demos: Demonstrations, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Every state that has a later one, and its future, both (N, width)."""
    states, futures = [], []
    for episode in demos:
        leaves = [leaf.reshape(len(leaf), -1) for _, leaf in trees.leaves(episode.observations)]
        rows = np.hstack(leaves, dtype=np.float32)
        states.append(rows[:-1])
        futures.append(rows[np.minimum(np.arange(k, len(rows) - 1 + k), len(rows) - 1)])
    if not any(map(len, states)):
        raise ValueError("no episode has two observations, so there is no future; record longer episodes")
    return np.concatenate(states), np.concatenate(futures)


def _phases(labels: np.ndarray) -> list[np.ndarray]:
    """The row numbers of each distinct row of `labels`."""
    if not labels.shape[1]:
        return [np.arange(len(labels))]
    order = np.lexsort(labels.T)
    return np.split(order, np.flatnonzero(np.diff(labels[order], axis=0).any(axis=1)) + 1)
