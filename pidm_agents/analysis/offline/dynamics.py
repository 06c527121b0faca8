"""A dynamics model fitted to a log.

A column with a position target is a servo: it closes a share of its gaps to the last few targets. Any other
moves by a sparse regression on the state and the last actions, plus that regression's residual at the
nearest recorded step. The residual adds contacts, noise and the switching of flags, near the log only.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from pidm_agents.analysis.offline.log import NO_TARGET, Log
from pidm_agents.analysis.offline.metric import Metric, squared_distances
from pidm_agents.data.dataset import spread_out
from pidm_agents.data.spaces import categories

LAGS = 6  # actions that a step may depend on
TERMS = 8  # of one column's regression, at most
NARROW = 12  # states and actions with no more columns than this also offer their products as terms
MAX_ROWS = 6000  # transitions that the model keeps


class Moment(NamedTuple):
    """All that the next step depends on, for a batch."""

    states: np.ndarray  # (N, columns)
    moves: np.ndarray  # (N, columns) of the step before
    actions: np.ndarray  # (N, LAGS, action columns), the latest first

    def take(self, rows: np.ndarray) -> "Moment":
        """These `rows` of the batch."""
        return Moment(*(part[rows] for part in self))

    def acting(self, actions: np.ndarray) -> "Moment":
        """A copy with `actions` as the latest."""
        return self._replace(actions=np.concatenate([actions[:, None], self.actions[:, :-1]], axis=1))


def moments(log: Log, metric: Metric, episode: int) -> tuple[Moment, np.ndarray]:
    """The episode's steps that have an outcome, each with its action taken, and their moves."""
    states = log.states[episode]
    moves = metric.shortest(np.diff(states, axis=0, prepend=states[:1]))
    actions = np.vstack([log.hold_still(states[:1]), log.actions[episode]])
    recent = (np.arange(1, len(states))[:, None] - np.arange(LAGS)).clip(0)
    return Moment(states[:-1], moves[:-1], actions[recent]), moves[1:]


def joined(parts: Sequence[tuple[Moment, np.ndarray]]) -> tuple[Moment, np.ndarray]:
    """Several results of `moments` as one."""
    fields = zip(*(moment for moment, _ in parts), strict=True)
    return Moment(*map(np.concatenate, fields)), np.concatenate([moves for _, moves in parts])


class Dynamics:
    """The model, fitted to the (N, columns) `moves` that followed the moments `seen`."""

    def __init__(self, log: Log, metric: Metric, seen: Moment, moves: np.ndarray) -> None:
        rows = spread_out(np.arange(len(moves)), MAX_ROWS)
        seen, moves, self.metric = seen.take(rows), moves[rows], metric
        first, counts = categories(log.action_space)
        self.ids = (
            np.repeat(np.arange(len(counts)), counts),
            np.concatenate(list(map(np.arange, first, first + counts))),
        )
        self.target_actions = np.flatnonzero(log.targets != NO_TARGET)
        self.servos = log.targets[self.target_actions]
        gaps = self._gaps(seen)
        gains = [nnls(gaps[:, :, k], moves[:, i], maxiter=1000)[0] for k, i in enumerate(self.servos)]
        self.gains = np.reshape(gains, (-1, LAGS)).T
        self.gains /= np.maximum(self.gains.sum(axis=0), 1)  # it never overshoots
        if (totals := self.gains.sum(axis=0)).any():
            # A joint that idled in friction shows no response, but would follow a target that ran off.
            self.gains[:, totals < 0.25 * np.median(totals)] = self.gains.mean(axis=1, keepdims=True)
        self.switches = metric.columns.moving & ~metric.columns.continuous
        self.free = metric.columns.moving & metric.columns.continuous
        self.switches[self.servos] = self.free[self.servos] = False
        encoded = self._encoded(seen.actions[:, 0])
        self.action_centre, self.action_spread = encoded.mean(axis=0), encoded.std(axis=0) + 1e-9
        self.weights = None
        if self.free.any():
            self.weights = sparse_regression(self._terms(seen), moves[:, self.free], 1 + encoded.shape[1])
        smooth = self._smooth(seen)
        self.residuals, self.outcomes = (moves - smooth) * self.free, seen.states + moves
        self.switched = (moves != 0) & self.switches
        self.keys = self._keys(seen, smooth)
        asked = spread_out(np.arange(len(rows)), 300)
        apart = squared_distances(self.keys[asked], self.keys)
        apart[np.abs(rows[asked, None] - rows) <= 10] = np.inf  # steps next in time are no evidence
        self.reach = 4 * np.quantile(np.minimum(apart.min(axis=1), 1), 0.9) + 1e-6  # squared
        # Neighbours are drawn from within about half a step, or a policy would meet the same noise for ever.
        self.jitter = 0.5 * np.median(np.abs(self.keys - self._keys(seen, 0 * moves)), axis=0)

    def step(self, moment: Moment, actions: np.ndarray, rng: np.random.Generator) -> Moment:
        """The moment after taking `actions`."""
        moment = moment.acting(actions)
        limit = 100 * self.metric.spread  # so that a model that diverges stays finite
        moves = self._smooth(moment).clip(-limit, limit)
        if not (self.free.any() or self.switches.any()):
            return Moment(self.metric.wrapped(moment.states + moves), moves, moment.actions)
        keys = self._keys(moment, moves)
        apart = squared_distances(keys + self.jitter * rng.standard_normal(keys.shape, np.float32), self.keys)
        nearest = apart.argmin(axis=1)
        near = (apart[np.arange(len(nearest)), nearest] <= self.reach)[:, None]
        moves = moves + near * self.residuals[nearest]
        states = np.where(near & self.switched[nearest], self.outcomes[nearest], moment.states + moves)
        return Moment(self.metric.wrapped(states), moves, moment.actions)

    def effect(self, moment: Moment, actions: np.ndarray, others: np.ndarray) -> np.ndarray:
        """How much further the state moves if `actions` are held, and not `others`."""
        one, other = (moment._replace(actions=np.repeat(a[:, None], LAGS, axis=1)) for a in (actions, others))
        return self._smooth(one) - self._smooth(other)

    def responds(self, moment: Moment) -> bool:
        """Whether the actions of these recorded moments make any difference to the model."""
        actions = moment.actions[:, 0]
        return self._tabular or bool(self.effect(moment, actions, actions[::-1]).any())

    @property
    def _tabular(self) -> bool:
        return self.weights is None and not len(self.servos)

    def _smooth(self, moment: Moment) -> np.ndarray:
        moves = np.zeros_like(moment.states)
        moves[:, self.servos] = (self._gaps(moment) * self.gains).sum(axis=1)
        if self.weights is not None:
            moves[:, self.free] = self._terms(moment) @ self.weights
        return moves

    def _gaps(self, moment: Moment) -> np.ndarray:
        gaps = np.zeros((len(moment.states), LAGS, moment.states.shape[1]))
        gaps[:, :, self.servos] = (
            moment.actions[:, :, self.target_actions] - moment.states[:, None, self.servos]
        )
        return self.metric.shortest(gaps)[:, :, self.servos]

    def _encoded(self, actions: np.ndarray) -> np.ndarray:
        columns, ids = self.ids
        return (actions[..., columns] == ids).astype(float) if len(ids) else actions

    def _terms(self, moment: Moment) -> np.ndarray:
        """A constant, the action, the state, the last move, earlier actions and, if narrow, products."""
        metric, count = self.metric, len(moment.states)
        states = ((moment.states - metric.centre) / metric.spread)[:, metric.used]
        actions = (self._encoded(moment.actions) - self.action_centre) / self.action_spread
        moves = (moment.moves / metric.spread)[:, metric.columns.moving & (metric.scale > 0)]
        terms = [np.ones((count, 1)), actions[:, 0], states, moves, actions[:, 1:].reshape(count, -1)]
        if (present := np.hstack([states[:, metric.columns.continuous[metric.used]], actions[:, 0]])).shape[
            1
        ] <= NARROW:
            one, other = np.triu_indices(present.shape[1])
            terms.append(present[:, one] * present[:, other])
        return np.hstack(terms)

    def _keys(self, moment: Moment, moves: np.ndarray) -> np.ndarray:
        """(N, features) to find neighbours by: the predicted state and, in a tabular model, the action."""
        keys = self.metric(moment.states + moves)
        if self._tabular:
            return np.hstack(
                [keys, self._encoded(moment.actions[:, 0]) / self.action_spread], dtype=np.float32
            )
        return keys


def sparse_regression(terms: np.ndarray, targets: np.ndarray, favoured: int) -> np.ndarray:
    """(terms, targets) weights by forward selection, which starts from the first term.

    A demonstrator's actions follow from its state, so either may explain a move. The first `favoured` terms,
    the actions, win such ties.
    """
    gram, weights = terms.T @ terms, np.zeros((terms.shape[1], targets.shape[1]))
    sizes, bonus = gram.diagonal(), np.where(np.arange(len(gram)) < favoured, 1.2, 1)
    for column, (shared, total) in enumerate(
        zip(targets.T @ terms, np.square(targets).sum(axis=0), strict=True)
    ):
        chosen = [0]
        while True:
            solved = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen])
            fitted = np.linalg.solve(gram[np.ix_(chosen, chosen)], shared[chosen])
            left, new = total - fitted @ shared[chosen], sizes - (gram[chosen] * solved).sum(axis=0)
            gains = (shared - shared[chosen] @ solved) ** 2 / np.where(
                new > 1e-6 * sizes + 1e-12, new, np.inf
            )
            best = int((gains * bonus).argmax())
            if len(chosen) > TERMS or gains[best] <= max(0.05, 10 / len(terms)) * left + 1e-8 * total:
                break
            chosen.append(best)
        weights[chosen, column] = fitted
    return weights
