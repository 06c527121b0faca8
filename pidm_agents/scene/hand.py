"""Which actions move a point, and how: a linear model of the hand, fitted to the demonstrations.

Each axis is taken to follow one action column, with some lag. One demonstration cannot fill a whole
matrix, as it may hardly move along an axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from pidm_agents.data.dataset import Dataset
from pidm_agents.scene.glitches import repaired
from pidm_agents.scene.joints import ARM, TINY, Joints, unwrapped
from pidm_agents.scene.syntax import Angle, Point

INERTIAS = (0.0, 0.3, 0.5, 0.65, 0.75, 0.82, 0.88, 0.93)  # shares of its velocity that a hand keeps a step
LAGS = (1, 2, 3, 5, 8)  # steps that it may trail a target by
MAX_ACTIONS = 10  # with more, they are most likely joints
SAMPLE = 4000  # the first rows decide
HINDERED = 0.7  # of its expected step: a hand that goes less far has met something
STEADY = 1e-3  # of its steps' mean square: a hand whose steps have less variance moves steadily
LEAST_TURN = 0.01  # radians: a hand that turns less shows nothing of its actions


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
        return self.gains.T / (np.square(self.gains).sum(axis=0)[:, None] + TINY)

    def commands(self, actions: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """(N, axes) for (N, action width) actions, taken at (N, axes) positions."""
        return actions @ self.gains + self.bias - self.absolute * positions


class Responses:
    """How well each action column explains the motion of each observation column."""

    def __init__(self, dataset: Dataset) -> None:
        rows = np.flatnonzero(dataset.acted & dataset.has_future)[:SAMPLE]
        recorded, dataset = dataset.observations, repaired(dataset, rows.max(initial=0) + 1)
        self.dataset, self.rows, kept = dataset, rows, recorded == dataset.observations
        self.sound = kept[rows] & kept[rows + 1]  # (rows, columns): steps without a glitch at either end
        self.breaks = np.flatnonzero(np.diff(rows) > 1) + 1
        self.positions, self.actions = (
            dataset.observations[rows].astype(float),
            dataset.actions[rows].astype(float),
        )
        self.moves = dataset.observations[rows + 1] - self.positions
        self.smooth_actions = {inertia: self.smooth(self.actions, inertia) for inertia in INERTIAS}

    def hand(self, columns: tuple[int, ...]) -> Hand | None:
        """The better of the two models for the point in `columns`; `None` if it or the actions stay put."""
        axes = list(columns)
        moves = self.moves[:, axes] * (sound := self.sound[:, axes].all(axis=1, keepdims=True))
        if len(axes) > self.actions.shape[1] or not moves.any():
            return None
        found = [_velocity_model(moves, sound * each, i) for i, each in self.smooth_actions.items()]
        return max(found + self.target_models(axes), key=_plausibility)

    def unhindered(self, hand: Hand, columns: tuple[int, ...]) -> Hand:
        """A model of velocities with its gain and inertia refitted to the steps that met no resistance."""
        sound = self.sound[:, list(columns)].all(axis=1)
        moves, scale, inertia = self.moves[sound][:, list(columns)], 1.0, hand.inertia
        steps = {each: smooth[sound] @ hand.gains for each, smooth in self.smooth_actions.items()}
        for _ in range(4):
            expected, fits = scale * steps[inertia], []
            free = _lead(moves, expected).sum(axis=1) >= 0
            for each, step in steps.items():
                factor = (step * moves)[free].sum() / (np.square(step[free]).sum() + TINY)
                fits.append((_explained(moves[free], factor * step[free]), factor, each))
            if HINDERED < (best := max(fits))[1] < 2:
                _, scale, inertia = best
        return replace(hand, gains=scale * hand.gains, inertia=inertia, drive=1 - inertia)

    def target_models(self, axes: list[int]) -> list[Hand]:
        """Actions are targets, which the position trails: a model for each inertia, or none."""
        centred, fits = self.actions - self.actions.mean(axis=0), []
        for lag in LAGS:
            later = self.dataset.observations[self.dataset.ahead(self.rows, lag)][:, axes].astype(float)
            later -= later.mean(axis=0)
            chosen, gain, _ = _slopes(later, centred)
            fits.append((_explained(later, centred[:, chosen] * gain), chosen, gain, later))
        share, chosen, gain, later = max(fits, key=lambda fit: fit[0])
        if own_unit := _explained(later, centred[:, chosen]) > 0.6:
            gain = np.ones(len(axes))
        if share < 0.8 or not gain.all():
            return []
        gains = np.eye(centred.shape[1])[:, chosen] * gain
        gaps = np.c_[self.actions @ gains - self.positions[:, axes], np.ones(len(self.rows))]
        # A blocked hand falls far behind its target. An episode begins in free motion, so the fit does too.
        first, last = self.dataset.first[self.rows], self.dataset.last[self.rows]
        early = (self.rows - first < 0.4 * (last - first))[:, None]
        starts = [early, np.ones_like(early)] if own_unit else [None]
        found = (
            _target_model(self.moves[:, axes], self.smooth(gaps, inertia), gains, inertia, free)
            for inertia in INERTIAS
            for free in starts
        )
        return [hand for hand in found if hand]

    def smooth(self, values: np.ndarray, inertia: float) -> np.ndarray:
        """(rows, columns) `values`, as something with `inertia` follows them in each episode."""
        runs = np.split(values, self.breaks)
        return np.concatenate([lfilter([1 - inertia], [1, -inertia], run, axis=0) for run in runs])


def hand_of(dataset: Dataset, columns: tuple[int, ...]) -> Hand | None:
    """The model of a point that is said to be the hand, unless the actions do not move it."""
    if not (dataset.acted & dataset.has_future).any():
        return None
    hand = (responses := Responses(dataset)).hand(columns)
    enough = 0.3 if dataset.actions.shape[1] <= MAX_ACTIONS else 0.7  # of many joints, some fit by chance
    if hand is None or hand.explained <= enough:
        return None
    return hand if hand.absolute else responses.unhindered(hand, columns)


def turn_of(dataset: Dataset, angle: Angle, hand: Hand) -> Hand | None:
    """How the actions that do not move `hand` turn it, unless none evidently does. The unit is radians.

    A single angle is one axis. An orientation in space has the world's three, and its position is the sum of
    the steps' rotation vectors. An axis that no action turns has a gain of zero.
    """
    turns, free = summed_turns(dataset, angle), ~hand.gains.any(axis=1)
    if turns.shape[1] > len(hand.gains) or np.ptp(turns[dataset.acted], axis=0).max() < LEAST_TURN:
        return None
    responses = Responses(replace(dataset, observations=turns, actions=dataset.actions * free))
    sizes = abs(responses.actions)
    rates = sizes.min(axis=0) <= sizes.max(axis=0) / 2  # unlike a gripper's action, which never rests
    # Without a command, a controller may go on to its last goal. A large one may have met resistance.
    likely = _slopes(responses.moves, responses.smooth_actions[hand.inertia] * rates)[0]
    size = np.linalg.norm((sizes * rates)[:, likely], axis=1, keepdims=True)
    asked, found = np.flatnonzero(size), responses.target_models(list(range(turns.shape[1])))
    if len(asked) > 2:
        weights = 1 / (size[asked] + max(np.quantile(size[asked], 0.25), size.max() / 50))
        # A hand tilts as it moves, and a demonstrator who corrects that hides part of the gain.
        own = dataset.actions[responses.rows][:, ~free]
        moving = weights * np.hstack([responses.smooth(own, inertia) for inertia in (0, 0.5, 0.8)])[asked]
        for known in [moving[:, :0], moving][: 1 + (len(asked) > 4 * moving.shape[1])]:
            moves = _residuals(weights * responses.moves[asked], known)
            for inertia, smooth in responses.smooth_actions.items():
                pushes = _residuals(weights * smooth[asked], known) * rates
                found.append(_velocity_model(moves, pushes, inertia, free & rates))
    # One servo moves and turns the hand, so a few steps do not overrule its inertia.
    best = max(found, key=lambda it: _plausibility(it) - 0.5 * abs(it.inertia - hand.inertia), default=None)
    return best if best and best.explained > 0.5 and best.gains.any() else None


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
            if action not in found or found[action][1] != axes[axis]:
                found[action] = (action, axes[axis], hand.gains[action, axis], hand.bias[axis], 0)
    elif hand and len(found) < ARM:  # not an arm's joints, which move a hand too
        found = {action: row for action, row in found.items() if action not in hand.actions or row[1] in axes}
    actions, columns, gain, bias, period = np.array([*found.values()], float).reshape(-1, 5).T
    is_target, in_hand = np.ones(len(found), bool), np.isin(columns, axes)
    return Joints(actions.astype(int), columns.astype(int), gain, bias, is_target, period, in_hand)


def summed_turns(dataset: Dataset, angle: Angle) -> np.ndarray:
    """(N, 1 or 3) radians: an episode's first orientation, plus each later step's turn."""
    values = dataset.observations[:, list(angle.columns)]
    if angle.kind == "angle":
        return unwrapped(values, np.array([angle.period]), dataset.first) * (2 * np.pi / angle.period)
    if angle.kind == "rotvec":
        own = Rotation.from_rotvec(values)
    else:  # a quaternion that drops out to zeros stays as it was last seen, or will be first
        rows, seen = np.arange(len(values)), values.any(axis=1)
        if not seen.any():
            return np.zeros((len(values), 3))
        latest = np.maximum.accumulate(np.where(seen, rows, seen.argmax()))
        own = Rotation.from_quat(np.roll(values[latest], -(angle.kind == "wxyz"), axis=1))
    start, sums = (
        own.as_rotvec(),
        (own * own[np.roll(range(len(values)), 1)].inv()).as_rotvec().cumsum(axis=0),
    )
    return sums + (start - sums)[dataset.first]


def _velocity_model(
    moves: np.ndarray, smooth: np.ndarray, inertia: float, usable: np.ndarray | None = None
) -> Hand:
    """Actions are velocities or steps. `smooth` is (N, action width): the actions, lagged by `inertia`."""
    chosen, own, share = _slopes(moves, smooth)
    # An axis that hardly moved, or was blocked, takes the others' gain, unless it has another unit.
    best = abs(own[(share * np.abs(moves).sum(axis=0) ** 0.25).argmax()]) or 1.0
    alike = (abs(own) < 6 * best) & (abs(own) > best / 6)
    weights = alike * share**4 * np.abs(moves).sum(axis=0)
    best = np.average(abs(own), weights=weights) if weights.any() else best
    gain = np.where((share > 0.8) & ~alike, own, np.where((own < 0) & (share > 0.25), -best, best))
    # A pairing needs some evidence. An action that was never used has only its place in a row of others.
    used, in_a_row = smooth[:, chosen].any(axis=0), (np.diff(chosen) == 1).all()
    gain *= np.where(used, moves.any(axis=0), in_a_row and used.any())
    if usable is not None and not (in_a_row and usable[chosen].all()):
        gain *= share > 0.5
    gains, explained = np.eye(smooth.shape[1])[:, chosen] * gain, _explained(moves, smooth[:, chosen] * own)
    return Hand(gains, 0 * gain, False, inertia, 1 - inertia, explained, share.mean())


def _target_model(
    moves: np.ndarray, smooth: np.ndarray, gains: np.ndarray, inertia: float, free: np.ndarray | None
) -> Hand | None:
    """`smooth` holds each axis's gap to its target and a column of ones, lagged by `inertia`.

    The bias takes up another origin, and a servo's steady offset, as when it sags under its weight. With
    `free`, the fit starts from those steps, and goes on to all in which an axis is not hindered.
    """
    gaps, ones, trims = smooth[:, :-1], smooth[:, -1:], 0 if free is None else 3
    for trim in range(trims + 1):
        used = np.ones_like(moves) if free is None else free * np.ones_like(moves)
        both, one = np.array([gaps, moves]) * used, ones * used
        means = (both * one).sum(axis=1) / (np.square(one).sum(axis=0) + TINY)
        # One steady motion cannot tell an offset from a lag.
        means *= np.square(both[1] - means[1] * one).sum() > STEADY * np.square(both[1]).sum()
        gap, move = both - means[:, None] * one
        if (rate := float((gap * move).sum() / (np.square(gap).sum() + TINY))) <= 0:
            return None
        bias = means[1] / rate - means[0]
        if trim < trims:
            free = _lead(moves, rate * (gaps + bias * ones)) >= 0
    fitted = rate * (gaps + bias * ones) * used
    each = [max(_explained(m, f), 0) * m.any() for m, f in zip(moves.T, fitted.T, strict=True)]
    return Hand(gains, bias, True, inertia, rate * (1 - inertia), _explained(moves, fitted), np.mean(each))


def _lead(moves: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """(N, axes): negative where, for some steps on end, the moves fall short as against an obstacle."""
    return uniform_filter1d((moves - HINDERED * expected) * expected, 9, axis=0)


def _slopes(values: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column of `values`: its action, the slope of a line through zero, and the share explained."""
    products, squares = values.T @ actions, np.square(actions).sum(axis=0) + TINY
    shares = products**2 / squares / (np.square(values).sum(axis=0)[:, None] + TINY)
    axes, chosen = range(len(shares)), _assign(shares)
    return chosen, products[axes, chosen] / squares[chosen], shares[axes, chosen]


def _residuals(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """What the columns of `known` leave unexplained of `values`."""
    return values - known @ np.linalg.lstsq(known, values, rcond=None)[0] if known.size else values


def _plausibility(hand: Hand) -> float:
    """A script's actions follow from the position, so several models may fit. The plainest one wins."""
    columns, gains = abs(hand.gains).argmax(axis=0), hand.gains.sum(axis=0)
    odd = [(np.diff(columns) != 1).any(), (gains < 0).any(), hand.absolute and (gains != 1).any()]
    return hand.explained - 0.08 * sum(map(bool, odd))


def _assign(shares: np.ndarray) -> np.ndarray:
    """A column for each axis. Where the data cannot tell, columns that stand in a row win."""
    axes, width = shares.shape
    likely = sorted({*np.argsort(-shares, axis=1)[:, :3].ravel().tolist(), *range(min(width, MAX_ACTIONS))})
    options = np.array(likely)[_orders(len(likely), axes)]
    in_a_row = (np.diff(options, axis=1) == 1).all(axis=1)
    evidence = -np.log(1.02 - shares)  # an exact fit counts for far more than a good one
    return options[(evidence[range(axes), options].sum(axis=1) + in_a_row).argmax()]


@cache
def _orders(count: int, length: int) -> np.ndarray:
    return np.array(list(permutations(range(count), length)))


def _explained(values: np.ndarray, fitted: np.ndarray) -> float:
    return float(1 - np.square(values - fitted).sum() / (np.square(values).sum() + TINY))
