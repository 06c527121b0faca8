"""Δ(s), equation 17 of Schäfer et al.: the variance of the expected action over a state's possible futures.

By the law of total variance, Δ(s) = Var(a | s) − E[Var(a | s, future)]. Around each cluster of states,
each term is the residual variance of a least-squares fit, divided by its degrees of freedom. So an
uninformative future gives zero on average however few the samples, and so does an action that merely
changes with the state across the cluster. The plain variance between groups of futures counts both.
"""

from dataclasses import dataclass

import numpy as np

from pidm_agents.analysis.clusters import cluster_states
from pidm_agents.analysis.transitions import TooLittleDataError, Transitions

MIN_TRIPLES = 32  # triples in a fit; a smaller cluster borrows the nearest of its phase
QUADRATIC = 3  # directions of the future in which the fit is quadratic


@dataclass(frozen=True, eq=False)
class ActionVariance:
    """Δ(s) for C clusters of states, in squared action units, summed over the action's columns."""

    members: list[np.ndarray]  # each cluster's triples, the most central first
    centres: np.ndarray  # (C, observation width) each cluster's mean observation
    deltas: np.ndarray  # (C,) Δ(s). Noise can make one negative; NaN where a phase has too few steps
    given_state: np.ndarray  # (C,) Var(a | s)
    total: float  # Var(a)

    @property
    def sizes(self) -> np.ndarray:
        """(C,) the triples in each cluster."""
        return np.array([len(members) for members in self.members])

    @property
    def delta(self) -> float:
        """Δ, the mean of Δ(s) over the demonstrated states (Theorem 1)."""
        return self._mean(self.deltas)

    @property
    def given_state_mean(self) -> float:
        """E[Var(a | s)], the action's variance given the state: the error of the best possible BC."""
        return self._mean(self.given_state)

    @property
    def share(self) -> float:
        """Δ as a share of the variance of all actions."""
        return self.delta / self.total if self.total else 0.0

    def of_triples(self) -> np.ndarray:
        """(N,) the Δ(s) of each triple's cluster."""
        return np.repeat(self.deltas, self.sizes)[np.concatenate(self.members).argsort()]

    def _mean(self, values: np.ndarray) -> float:
        known = ~np.isnan(values)
        return float(np.average(values[known], weights=self.sizes[known]))


def action_variance(data: Transitions, clusters: int = 500, seed: int = 0) -> ActionVariance:
    """Estimate Δ(s) for about `clusters` k-means clusters of states."""
    actions, observations = data.actions, data.observations
    moves = data.futures - data.states
    moves /= np.maximum(moves.std(axis=0), 1e-9)
    members = cluster_states(data, clusters, seed)
    fewest = max(MIN_TRIPLES, 6 * data.states.shape[1])
    variances = []
    for cluster in members:
        near = cluster
        if len(cluster) < fewest:
            phase = np.flatnonzero(data.phases == data.phases[cluster[0]])
            distances = np.square(data.states[phase] - data.states[cluster].mean(axis=0)).sum(axis=1)
            near = phase[distances.argsort(kind="stable")[:fewest]]
        variances.append(_residual_variances(data.states[near], moves[near], actions[near]))
    given_state, given_future = np.array(variances).T
    if np.isnan(given_state).all():
        raise TooLittleDataError(
            f"{len(data)} steps in {data.phases.max() + 1} phase(s) are too few to estimate Δ for "
            f"{data.states.shape[1]} features; record more, or match on fewer columns"
        )
    centres = np.array([observations[cluster].mean(axis=0) for cluster in members])
    return ActionVariance(
        members, centres, given_state - given_future, given_state, float(actions.var(axis=0).sum())
    )


def _residual_variances(states: np.ndarray, moves: np.ndarray, actions: np.ndarray) -> tuple[float, float]:
    """Unbiased variances of the action about a fit to the state, and about one to the state and move."""
    known = _basis(np.column_stack([np.ones(len(states)), states - states.mean(axis=0)]))
    # The part of the move that the state does not predict, in at most half of the free dimensions.
    free = len(states) - known.shape[1]
    if free < 4:
        return np.nan, np.nan
    surprise = _basis(moves - known @ (known.T @ moves))
    extra = np.hstack([surprise, len(states) ** 0.5 * surprise[:, :QUADRATIC] ** 2])[:, : free // 2]
    first, second = (
        np.square(actions - basis @ (basis.T @ actions)).sum() / (len(states) - basis.shape[1])
        for basis in (known, _basis(np.hstack([known, extra])))
    )
    return first, second


def _basis(columns: np.ndarray) -> np.ndarray:
    """Orthonormal columns with the same span, strongest first, without those of float32 rounding."""
    left, strength, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, strength > 1e-5 * len(columns) ** 0.5]
