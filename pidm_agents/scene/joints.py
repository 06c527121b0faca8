"""Finding, in the demonstrations alone, which observation column each action drives, and how.

A *joint* is a column with an action of its own: a position target that a servo follows, or a velocity.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.scene.syntax import Angle

MAX_COLUMNS, SAMPLE = 512, 10_000
LAGS = (0, 1, 2, 4, 8, 16)  # steps by which a joint may trail its action
# The most that a fit may miss, as a share of the column's variance (a velocity's: of its change's).
SAME_UNITS, OTHER_UNITS, VELOCITY, LAGGING = 0.25, 0.2, 0.3, 0.1
SLOW = 0.1  # the most that a step may hold of a column's variance; in a gait, all columns go together
ARM = 4  # joints: with fewer, they may as well be the axes of a hand
TINY = 1e-30
Pairs = dict[int, tuple[Any, ...]]  # by action: its column, gain and bias, and whether it is a target


@dataclass(frozen=True)
class Joints:
    """Each array has an entry a joint. ``gain * action + bias`` is its target, or else its step."""

    actions: np.ndarray
    columns: np.ndarray
    gain: np.ndarray
    bias: np.ndarray
    is_target: np.ndarray
    period: np.ndarray  # 0 for one that does not wrap
    in_hand: np.ndarray  # whether it is an axis of the hand's position

    def __len__(self) -> int:
        return len(self.actions)


def find_joints(dataset: Dataset, usable: np.ndarray, angles: Sequence[Angle]) -> Joints:
    """The joints among the `usable` observation columns, in the order of their actions."""
    periods = periods_of(angles, len(usable))
    columns = np.flatnonzero(usable)[:MAX_COLUMNS]
    rows = spread_out(np.flatnonzero(dataset.acted & dataset.has_future), SAMPLE)
    found: Pairs = {}
    if len(rows) > 10 and len(columns) and dataset.actions.shape[1] <= MAX_COLUMNS:
        states = unwrapped(dataset.observations[:, columns], periods[columns], dataset.first)
        fresh = ~are_delayed(states[rows], states[rows + 1])
        columns, states = columns[fresh], states[:, fresh]
        speeds = _are_speeds(states[rows], states[rows + 1])
        columns, states, beside = columns[~speeds], states[:, ~speeds], states[rows][:, speeds]
        later = [states[dataset.ahead(rows, lag)] for lag in LAGS]
        steps = [states[dataset.ahead(rows, lag + 1)] - states[dataset.ahead(rows, lag)] for lag in LAGS[:4]]
        found = _pair(dataset.actions[rows].astype(float), later, steps, beside, columns, periods[columns])
    table = np.array([(action, *found[action]) for action in sorted(found)]).reshape(-1, 5)
    own = columns[table[:, 1].astype(int)]
    action, _, gain, bias, kind = table.T
    return Joints(action.astype(int), own, gain, bias, kind > 0, periods[own], np.zeros(len(own), bool))


def _pair(
    actions: np.ndarray,
    later: list[np.ndarray],
    steps: list[np.ndarray],
    speeds: np.ndarray,
    columns: np.ndarray,
    periods: np.ndarray,
) -> Pairs:
    """`later` and `steps` hold the `columns`, and their changes, at each of `LAGS` after the `actions`.

    `speeds` holds the other columns, which are the speeds of these.
    """
    found: Pairs = {}
    varies = np.ptp(actions, axis=0) > 0
    moves = varies[:, None] & (np.ptp(later[0], axis=0) > 0)  # a pairing needs both to change

    # Targets in the columns' own units. Of the columns that close their gap to an action, the one that moves
    # most is its joint: an object that is carried does so only some of the time.
    sizeable = np.sqrt(np.square(actions).mean(axis=0))[:, None] > 0.2 * later[0].std(axis=0)
    unexplained = _lagging(actions, later[0], steps)
    closes_gap = sizeable & (unexplained <= LAGGING)
    travel = np.square(steps[0]).mean(axis=0)
    misses = _squared_errors(actions, later, periods)
    shares = np.where(moves & sizeable & (travel > 0), misses / (later[0].var(axis=0) + TINY), np.inf)
    nearest = np.where(shares.min(axis=1) <= SAME_UNITS, travel[shares.argmin(axis=1)], np.inf)
    _assign(found, np.where(closes_gap & (travel > 1.2 * nearest[:, None]), 1 / (1 + travel), np.inf), 1)
    _assign(found, shares, SAME_UNITS)
    trailing: Pairs = {}  # a column that only repeats an action gives way to one that trails it
    echoes = [action for action, (column, *_) in found.items() if shares[action, column] < 1e-8]
    shares[:, [column for column, *_ in found.values()]] = np.inf
    _assign(trailing, shares[echoes], SAME_UNITS)
    found |= {echoes[i]: pair for i, pair in trailing.items()}
    _assign(found, np.where(closes_gap, unexplained, np.inf), LAGGING)
    for action in _speed_commands(found, later[0], steps[0]):
        del found[action]
    in_order = _in_order(found, varies, columns)
    if found and 5 * len(found) >= varies.sum():
        # An idle joint only stays about as near to its target, and a gripper only while it is empty.
        lead = max(misses[action, column] for action, (column, *_) in found.items())
        for action in set(range(actions.shape[1])) - set(found):
            gaps = actions[:, [action]] - later[2]
            misses[action] = np.quantile(np.square(gaps - turns(gaps, periods)), 0.5, axis=0)
        # Being near proves little: many things rest near zero.
        distinctive = (np.square(np.median(actions, axis=0))[:, None] > 25 * misses) & (travel > 0)
        evident = in_order | (varies[:, None] & (distinctive | (_correlation(actions, later[2]) > 0.5)))
        _assign(found, np.where(evident, misses, np.inf), 4 * lead)

    # Targets in other units, and velocities.
    target, velocity = _linear_fit(actions, later[1:]), _linear_fit(actions, steps)
    target[0] = np.where(_leads(actions, later), target[0] / OTHER_UNITS, np.inf)
    velocity[0] /= VELOCITY
    # A force that goes with the motion resembles a velocity, but an observed speed says far more.
    coasting = 1 - np.square(_correlation(speeds, steps[0])).max(axis=0, initial=0)
    # The actions of a proportional controller go with its column too, but they are its steps.
    is_target = (target[0] < velocity[0]) & (VELOCITY * velocity[0] > LAGGING)
    velocity[0][VELOCITY * velocity[0] > np.maximum(10 * coasting, 0.05)] = np.inf
    costs, gains, biases = np.where(is_target, target, velocity)
    slow = moves & (steps[0].var(axis=0) < SLOW * later[0].var(axis=0))
    _assign(found, np.where(slow, costs, np.inf), 1, gains, biases, is_target)
    for action in _forces(found, actions, np.c_[later[0], speeds], steps, periods):
        del found[action]
    for action in _chance_targets(found, actions, later, steps, periods):
        del found[action]
    _assign(found, np.where(slow, velocity[0], np.inf), 1, velocity[1], velocity[2], False)

    # A gripper among its arm's joints, which what it holds keeps far from its target.
    likeness, in_order = _correlation(actions, later[2]), _in_order(found, varies, columns)
    alike = in_order & (likeness > 0.5) & (misses < np.square(np.ptp(actions, axis=0))[:, None])
    for action, column in np.argwhere(alike).tolist():  # the other gripper, or its object, resembles it too
        rival = found.get(action, [column])[0]
        claims = [likeness[action, column], *likeness[alike[:, rival], rival]]
        if rival != column and 1 - max(claims) < 3 * (1 - likeness[action, rival]):
            del found[action]
    _assign(found, np.where(alike, 0, np.inf), 1)
    return found


def _in_order(found: Pairs, varies: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(actions, columns): the pairs that go on in the order that most of the actions that vary keep."""
    own = [(a, columns[c]) for a, (c, gain, _, is_target) in found.items() if is_target and gain == 1]
    lines = Counter((step, c - step * a) for a, c in own for step in (1, 2, 3))  # joints may be interleaved
    for (step, offset), count in lines.most_common(1):
        if count >= max(2, varies.sum() / 2):
            return step * np.arange(len(varies))[:, None] + offset == columns
    return np.zeros((len(varies), len(columns)), bool)


def _speed_commands(found: Pairs, now: np.ndarray, steps: np.ndarray) -> list[int]:
    """The supposed targets whose columns are the measured speeds of columns that have no action."""
    own = [column for column, *_ in found.values()]
    values, moves = now[:, own], np.delete(steps, own, axis=1)
    sizes = np.outer(np.linalg.norm(values, axis=0), np.linalg.norm(moves, axis=0))
    is_speed = (values.T @ moves > 0.8 * sizes + TINY).any(axis=1)
    return np.array(list(found))[is_speed].tolist() if 2 * is_speed.sum() > len(found) else []


def _chance_targets(
    found: Pairs, actions: np.ndarray, later: list[np.ndarray], steps: list[np.ndarray], periods: np.ndarray
) -> list[int]:
    """The supposed targets that are no part of an arm of such, and whose columns do not plainly follow them.

    Among many columns, one resembles an action by chance, or because the demonstrator reacts to it.
    """
    targets = [action for action, (*_, is_target) in found.items() if is_target]
    if len(targets) > max(1, (np.ptp(actions, axis=0) > 0).sum() / 2):
        return []
    doubted = []
    for action in targets:
        column, gain, bias, _ = found[action]
        gaps = np.array([actions[:, action] * gain + bias - states[:, column] for states in later]).T
        gaps -= turns(gaps, periods[[column]])
        moves = np.array([step[:, column] for step in steps]).T
        closes_gap = _correlation(gaps[:, :1], moves).max() > 0.7
        if not (closes_gap or np.square(gaps[:, 1:]).mean(axis=0).min() < 0.01 * later[0][:, column].var()):
            doubted.append(action)
    return doubted


def periods_of(angles: Sequence[Angle], width: int) -> np.ndarray:
    """Each observation column's period, or 0."""
    periods = np.zeros(width)
    for angle in angles:
        if angle.kind == "angle":
            periods[angle.columns[0]] = angle.period
    return periods


def turns(differences: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """The whole periods that are nearest to `differences`."""
    return periods * np.round(differences / np.where(periods > 0, periods, np.inf))


def unwrapped(values: np.ndarray, periods: np.ndarray, first: np.ndarray) -> np.ndarray:
    """`values` without their jumps of a period. `first` is the first row of each row's episode."""
    values = values.astype(float)
    jumps = turns(np.diff(values, axis=0, prepend=values[:1]), periods).cumsum(axis=0)
    return values - jumps + jumps[first]


def _assign(
    found: Pairs, costs: np.ndarray, limit: float, gains: Any = 1.0, biases: Any = 0.0, is_target: Any = True
) -> None:
    """Pair off the actions and columns that are not yet `found`, where their cost is at most `limit`."""
    allowed = costs <= limit
    allowed[list(found)] = allowed[:, [column for column, *_ in found.values()]] = False
    models = np.stack(np.broadcast_arrays(costs, gains, biases, is_target)[1:], axis=-1)
    for pair in zip(*linear_sum_assignment(np.where(allowed, np.log(costs + TINY), 1e3)), strict=True):
        if allowed[pair]:
            found[int(pair[0])] = (int(pair[1]), *models[pair])


def are_delayed(now: np.ndarray, after: np.ndarray) -> np.ndarray:
    """(columns,) whether each moves, and holds another's last value."""
    earlier = {column.tobytes() for column in now.T}
    return np.array([column.tobytes() in earlier for column in after.T]) & (now != after).any(axis=0)


def _are_speeds(now: np.ndarray, after: np.ndarray) -> np.ndarray:
    """(columns,) whether each is the speed of another. A force drives such a column as a target would."""
    correlations = np.maximum(*(_correlation(states, after - now) for states in (now, after)))
    np.fill_diagonal(correlations, 0)
    speeds = ((correlations > 0.99) & (correlations > correlations.T)).any(axis=1)
    rough = (correlations > 0.8) & (correlations > correlations.T)  # three neighbours at once are no chance
    for start in np.flatnonzero((rough[:-2, :-2] & rough[1:-1, 1:-1] & rough[2:, 2:]).any(axis=1)):
        speeds[start : start + 3] = True
    return speeds & ~speeds.all()


def _squared_errors(actions: np.ndarray, later: list[np.ndarray], periods: np.ndarray) -> np.ndarray:
    """(actions, columns): the mean square between an action and where a column is, at the best lag."""
    misses = []
    for states in later:
        gaps = actions.mean(axis=0)[:, None] - states.mean(axis=0)
        miss = gaps**2 + actions.var(axis=0)[:, None] + states.var(axis=0) - 2 * _covariance(actions, states)
        for column in np.flatnonzero(periods):
            gaps = actions - states[:, [column]]
            miss[:, column] = np.square(gaps - turns(gaps, periods[column])).mean(axis=0)
        misses.append(miss.clip(0))
    return np.min(misses, axis=0)


def _lagging(actions: np.ndarray, now: np.ndarray, steps: list[np.ndarray]) -> np.ndarray:
    """(actions, columns): the share of a column's steps that its gap to an action leaves unexplained.

    A slow servo may never come near to its target. Where an action alone does as well, there is none.
    """
    by_action = 1 - np.max([_correlation(actions, step) ** 2 for step in steps], axis=(0, 1))
    gaps = np.square(actions).sum(axis=0)[:, None] + np.square(now).sum(axis=0) - 2 * actions.T @ now
    missed = []
    for step in steps:
        along = (actions.T @ step - (now * step).sum(axis=0)).clip(0)
        left = np.square(step).sum(axis=0) - along**2 / (gaps.clip(0) + TINY)
        missed.append(left / (len(step) * step.var(axis=0) + TINY))
    by_gap = np.min(missed, axis=0).clip(1e-6)
    return np.where((by_gap < VELOCITY * by_action) & (np.ptp(steps[0], axis=0) > 0), by_gap, np.inf)


def _forces(
    found: Pairs, actions: np.ndarray, now: np.ndarray, steps: list[np.ndarray], periods: np.ndarray
) -> list[int]:
    """The supposed targets that only resemble their columns, as a reaction may its cause.

    Given the columns that are no joints, some action explains their steps better than their gap does. In the
    column's own units, it must do so by far, or exactly.
    """
    if not (targets := [action for action, (*_, is_target) in found.items() if is_target]):
        return []
    others = np.delete(now, [column for column, *_ in found.values()], axis=1)[:, : len(now) // 3]
    own, gains, biases, _ = np.array([found[action] for action in targets]).T
    own, others = own.astype(int), (others - others.mean(axis=0)) / (others.std(axis=0) + TINY)

    def left(values: np.ndarray) -> np.ndarray:
        values = values - values.mean(axis=0)
        return values - others @ np.linalg.lstsq(others, values, rcond=None)[0] if others.size else values

    gaps = actions[:, targets] * gains + biases - now[:, own]
    gaps, pushes, missed = left(gaps - turns(gaps, periods[own])), left(actions), []
    for step in (left(step[:, own]) for step in steps):
        fits = (_correlation(pushes, step) ** 2).max(axis=0), np.diag(_correlation(gaps, step)) ** 2
        missed.append(step.var(axis=0) * (1 - np.array(fits)))
    by_action, by_gap = np.min(missed, axis=0) + 1e-7 * steps[0][:, own].var(axis=0)
    exact = by_action < 1e-4 * left(steps[0][:, own]).var(axis=0) * bool(others.size)
    return np.array(targets)[by_action < by_gap * np.where((gains == 1) & ~exact, VELOCITY, 2)].tolist()


def _leads(actions: np.ndarray, later: list[np.ndarray]) -> np.ndarray:
    """(actions, columns): whether an action says where a column goes next, beyond where it is now.

    A demonstrator who reacts to a column has actions that go with it too, but do not lead it.
    """
    now = later[0]
    level, leads = _correlation(actions, now), []
    for states in later[1:5]:
        own = ((states - states.mean(axis=0)) * (now - now.mean(axis=0))).mean(axis=0)
        own /= states.std(axis=0) * now.std(axis=0) + TINY
        partial = (_correlation(actions, states) - level * own) / np.sqrt(
            ((1 - level**2) * (1 - own**2)).clip(1e-12)
        )
        leads.append(partial * np.sign(level) > 0.3)
    return np.any(leads, axis=0)


def _linear_fit(actions: np.ndarray, outcomes: list[np.ndarray]) -> np.ndarray:
    """(3, actions, columns): the unexplained share, gain and bias of a straight line to the best outcome."""
    correlations = np.array([_correlation(actions, outcome) for outcome in outcomes])
    best, columns = abs(correlations).argmax(axis=0), np.arange(outcomes[0].shape[1])
    correlation = np.take_along_axis(correlations, best[None], axis=0)[0]
    spreads, means = (np.array([f(it, axis=0) for it in outcomes])[best, columns] for f in (np.std, np.mean))
    gains = np.sign(correlation) * spreads / (actions.std(axis=0)[:, None] + TINY)
    return np.array([(1 - correlation**2).clip(0), gains, means - gains * actions.mean(axis=0)[:, None]])


def _covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0)).T @ (y - y.mean(axis=0)) / len(x)


def _correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return _covariance(x, y) / (np.outer(x.std(axis=0), y.std(axis=0)) + TINY)
