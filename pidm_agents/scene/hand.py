"""Which actions move a point, and how: a linear model of the hand, fitted to the demonstrations.

Each axis is taken to follow one action column, with some lag. One demonstration cannot fill a whole
matrix, as it may hardly move along an axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.signal import lfilter

from pidm_agents.data.dataset import Dataset
from pidm_agents.scene.joints import ARM, Joints
from pidm_agents.scene.syntax import Point

INERTIAS = (0.0, 0.3, 0.5, 0.65, 0.75, 0.82, 0.88, 0.93)  # shares of its velocity that a hand keeps a step
LAGS = (1, 2, 3, 5, 8)  # steps that it may trail a target by
MAX_ACTIONS = 10  # with more, they are most likely joints
SAMPLE = 4000  # the first rows decide


@dataclass(frozen=True)
class Hand:
    """The *command* is ``action @ gains + bias``, less the position where actions are `absolute` targets.

    It is in the point's own unit. Each step, the velocity becomes ``inertia * velocity + drive * command``.
    """

    gains: np.ndarray  # (action width, axes)
    bias: np.ndarray  # (axes,)
    absolute: bool
    inertia: float
    drive: float
    explained: float  # the share of the motion that this accounts for
    evenly: float  # the same, as a mean over the axes

    @property
    def actions(self) -> np.ndarray:
        """The action columns that move it."""
        return np.flatnonzero(self.gains.any(axis=1))

    @property
    def spread(self) -> np.ndarray:
        """(axes, action width): from a command to the actions that give it."""
        return self.gains.T / (np.square(self.gains).sum(axis=0)[:, None] + 1e-300)

    def commands(self, actions: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """(N, axes) for (N, action width) actions, taken at (N, axes) positions."""
        return actions @ self.gains + self.bias - self.absolute * positions


class Responses:
    """How well each action column explains the motion of each observation column."""

    def __init__(self, dataset: Dataset) -> None:
        rows = np.flatnonzero(dataset.acted & dataset.has_future)[:SAMPLE]
        self.dataset, self.rows = dataset, rows
        self.breaks = np.flatnonzero(np.diff(rows) > 1) + 1
        self.positions, self.actions = (
            dataset.observations[rows].astype(float),
            dataset.actions[rows].astype(float),
        )
        self.moves = dataset.observations[rows + 1] - self.positions
        self.smooth_actions = [self._smooth(self.actions, inertia) for inertia in INERTIAS]

    def hand(self, columns: tuple[int, ...]) -> Hand | None:
        """The better of the two models for the point in `columns`; `None` if it or the actions stay put."""
        axes = list(columns)
        if len(axes) > self.actions.shape[1] or not self.moves[:, axes].any():
            return None
        found = [self._velocity_model(axes, i) for i in range(len(INERTIAS))] + self._target_models(axes)
        return max(found, key=_plausibility)

    def _velocity_model(self, axes: list[int], index: int) -> Hand:
        """Actions are velocities or steps."""
        moves, smooth, inertia = self.moves[:, axes], self.smooth_actions[index], INERTIAS[index]
        products, squares = moves.T @ smooth, np.square(smooth).sum(axis=0) + 1e-300
        shares = products**2 / squares / (np.square(moves).sum(axis=0)[:, None] + 1e-300)
        chosen = _assign(shares)
        own = products[range(len(axes)), chosen] / squares[chosen]
        # An axis that hardly moved, or was blocked, takes the others' gain, unless it has another unit.
        share = shares[range(len(axes)), chosen]
        best = abs(own[(share * np.abs(moves).sum(axis=0) ** 0.25).argmax()]) or 1.0
        alike = (abs(own) < 6 * best) & (abs(own) > best / 6)
        weights = alike * share**4 * np.abs(moves).sum(axis=0)
        best, trusted = (
            np.average(abs(own), weights=weights) if weights.any() else best,
            (share > 0.8) & ~alike,
        )
        gain = np.where(trusted, own, np.where((own < 0) & (share > 0.25), -best, best))
        gain *= moves.any(axis=0) & self.actions[:, chosen].any(axis=0)  # a pairing needs some evidence
        explained = _explained(moves, smooth[:, chosen] * own)
        return Hand(self._gains(chosen, gain), 0 * gain, False, inertia, 1 - inertia, explained, share.mean())

    def _target_models(self, axes: list[int]) -> list[Hand]:
        """Actions are targets, which the position trails."""
        centred = self.actions - self.actions.mean(axis=0)
        squares, fits = np.square(centred).sum(axis=0) + 1e-300, []
        for lag in LAGS:
            later = self.dataset.observations[self.dataset.ahead(self.rows, lag)][:, axes].astype(float)
            products = (later - later.mean(axis=0)).T @ centred
            shares = products**2 / squares / (len(later) * later.var(axis=0)[:, None] + 1e-300)
            chosen = _assign(shares)
            gain = products[range(len(axes)), chosen] / squares[chosen]
            bias = later.mean(axis=0) - gain * self.actions[:, chosen].mean(axis=0)
            fits.append(
                (_explained(later - later.mean(axis=0), centred[:, chosen] * gain), chosen, gain, bias, later)
            )
        share, chosen, gain, bias, later = max(fits, key=lambda fit: fit[0])
        if share < 0.8:
            return []
        if _explained(later - later.mean(axis=0), self.actions[:, chosen] - later.mean(axis=0)) > 0.6:
            gain, bias = np.ones(len(axes)), np.zeros(len(axes))  # they are in the position's own unit
        if not gain.all():
            return []
        return self._trailing(axes, self._gains(chosen, gain), bias)

    def _trailing(self, axes: list[int], gains: np.ndarray, bias: np.ndarray) -> list[Hand]:
        """A model of these targets for each inertia."""
        commands, moves, hands = (
            self.actions @ gains + bias - self.positions[:, axes],
            self.moves[:, axes],
            [],
        )
        for inertia in INERTIAS:
            smooth = self._smooth(commands, inertia)
            rate = max(float((smooth * moves).sum() / (np.square(smooth).sum() + 1e-300)), 0)
            each = [max(_explained(m, rate * s), 0) * m.any() for m, s in zip(moves.T, smooth.T, strict=True)]
            explained = _explained(moves, rate * smooth)
            hands.append(
                Hand(gains, bias, True, inertia, rate * (1 - inertia), explained, float(np.mean(each)))
            )
        return hands

    def _gains(self, columns: np.ndarray, gain: np.ndarray) -> np.ndarray:
        return np.eye(self.actions.shape[1])[:, columns] * gain

    def _smooth(self, values: np.ndarray, inertia: float) -> np.ndarray:
        runs = np.split(values, self.breaks)
        return np.concatenate([lfilter([1 - inertia], [1, -inertia], run, axis=0) for run in runs])


def hand_of(dataset: Dataset, columns: tuple[int, ...]) -> Hand | None:
    """The model of a point that is said to be the hand, unless the actions do not move it."""
    hand = Responses(dataset).hand(columns) if (dataset.acted & dataset.has_future).any() else None
    enough = 0.3 if dataset.actions.shape[1] <= MAX_ACTIONS else 0.7  # of many joints, some fit by chance
    return hand if hand and hand.explained > enough else None


def position_targets(joints: Joints, hand: Hand | None, points: Sequence[Point]) -> Joints:
    """The `joints` whose actions are targets, and the axes of a `hand` that is driven by targets."""
    fields = (joints.actions, joints.columns, joints.gain, joints.bias, joints.period)
    found = {
        row[0]: row
        for row, is_target in zip(zip(*fields, strict=True), joints.is_target, strict=True)
        if is_target
    }
    axes = points[0].columns if hand else ()
    if hand and hand.absolute:
        for action, axis in np.argwhere(hand.gains):
            found.setdefault(action, (action, axes[axis], hand.gains[action, axis], hand.bias[axis], 0))
    elif hand and len(found) < ARM:  # not an arm's joints, which move a hand too
        found = {action: row for action, row in found.items() if action not in hand.actions or row[1] in axes}
    actions, columns, gain, bias, period = np.array([*found.values()], float).reshape(-1, 5).T
    is_target, in_hand = np.ones(len(found), bool), np.isin(columns, axes)
    return Joints(actions.astype(int), columns.astype(int), gain, bias, is_target, period, in_hand)


def _plausibility(hand: Hand) -> float:
    """A script's actions follow from the position, so several models may fit. The plainest one wins."""
    columns, gains = abs(hand.gains).argmax(axis=0), hand.gains.sum(axis=0)
    odd = [(np.diff(columns) != 1).any(), (gains < 0).any(), hand.absolute and (gains != 1).any()]
    return hand.explained - 0.08 * sum(map(bool, odd))


def _assign(shares: np.ndarray) -> np.ndarray:
    """A column for each axis. Where the data cannot tell, columns that stand in a row win."""
    axes, width = shares.shape
    likely = sorted({*np.argsort(-shares, axis=1)[:, :3].ravel().tolist(), *range(min(width, 5))})
    options = np.array(list(permutations(likely, axes)))
    in_a_row = (np.diff(options, axis=1) == 1).all(axis=1)
    evidence = -np.log(1.02 - shares)  # an exact fit counts for far more than a good one
    return options[(evidence[range(axes), options].sum(axis=1) + in_a_row).argmax()]


def _explained(values: np.ndarray, fitted: np.ndarray) -> float:
    return float(1 - np.square(values - fitted).sum() / (np.square(values).sum() + 1e-300))
