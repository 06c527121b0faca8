"""Grouping demonstrated states with k-means."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from pidm_agents.analysis.transitions import Transitions


def cluster_states(data: Transitions, count: int, seed: int = 0) -> list[np.ndarray]:
    """About `count` clusters, each the numbers of its triples with the most central one first.

    No cluster mixes phases: each phase has its share of the clusters, and at least one.
    """
    if not (isinstance(count, int | np.integer) and count >= 1):
        raise ValueError(f"the number of clusters must be a whole number, 1 or more, not {count!r}")
    rng, clusters = np.random.default_rng(seed), []
    for phase in _groups(data.phases):
        states = data.states[phase]
        distinct = np.unique(states, axis=0)
        share = min(round(count * len(phase) / len(data)), len(distinct))
        labels = np.zeros(len(phase), dtype=int)
        if share > 1:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "One of the clusters is empty")
                labels = kmeans2(states, rng.choice(distinct, share, replace=False), minit="matrix")[1]
        for members in _groups(labels):
            offsets = states[members] - states[members].mean(axis=0)
            clusters.append(phase[members[np.square(offsets).sum(axis=1).argsort(kind="stable")]])
    return clusters


def _groups(labels: np.ndarray) -> list[np.ndarray]:
    order = labels.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
