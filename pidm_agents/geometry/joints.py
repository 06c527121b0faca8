"""Finding, in the demonstrations alone, which observation column each action drives, and how.

A *joint* is a column with an action of its own: a position target that a servo follows, or a velocity.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.geometry.syntax import Angle

MAX_COLUMNS, SAMPLE = 512, 10_000
LAGS = (0, 1, 2, 4, 8, 16)  # steps by which a joint may trail its action
# The most that a fit may miss, as a share of the column's variance (a velocity's: of its change's).
SAME_UNITS, OTHER_UNITS, VELOCITY = 0.25, 0.2, 0.3
SLOW = 0.1  # the most that a step may hold of a column's variance; in a gait, all columns go together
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
        actions = dataset.actions[rows].astype(float)
        later = [states[dataset.ahead(rows, lag)] for lag in LAGS]
        steps = [states[dataset.ahead(rows, lag + 1)] - states[dataset.ahead(rows, lag)] for lag in LAGS[:4]]
        misses = _misses(actions, later, periods[columns])
        shares = misses / (later[0].var(axis=0) + TINY)
        _assign(found, shares, SAME_UNITS)
        # A column that only repeats an action gives way to one that trails it.
        trailing: Pairs = {}
        echoes = [action for action, (column, *_) in found.items() if shares[action, column] < 1e-8]
        shares[:, [column for column, *_ in found.values()]] = np.inf
        _assign(trailing, shares[echoes], SAME_UNITS)
        found |= {echoes[i]: pair for i, pair in trailing.items()}
        _assign(found, _lagging(actions, later[0], steps), VELOCITY)
        if 5 * len(found) >= actions.shape[1]:
            # An idle joint only stays about as near to its target, and a gripper only while it is empty.
            lead = max(misses[action, column] for action, (column, *_) in found.items())
            for action in set(range(actions.shape[1])) - set(found):
                gaps = actions[:, [action]] - later[2]
                misses[action] = np.quantile(np.square(gaps - turns(gaps, periods[columns])), 0.5, axis=0)
            _assign(found, misses, 4 * lead)
        target, velocity = _line(actions, later[1:]), _line(actions, steps)
        target[0] = np.where(_leads(actions, later), target[0] / OTHER_UNITS, np.inf)
        velocity[0] /= VELOCITY
        costs, gains, biases = np.where(is_target := target[0] < velocity[0], target, velocity)
        slow = steps[0].var(axis=0) < SLOW * later[0].var(axis=0)
        _assign(found, np.where(slow, costs, np.inf), 1, gains, biases, is_target)
        for action in _forces(found, actions, later[0], steps, periods[columns]):
            del found[action]
    table = np.array([(action, *found[action]) for action in sorted(found)]).reshape(-1, 5)
    own = columns[table[:, 1].astype(int)]
    return Joints(table[:, 0].astype(int), own, table[:, 2], table[:, 3], table[:, 4] > 0, periods[own])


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


def _misses(actions: np.ndarray, later: list[np.ndarray], periods: np.ndarray) -> np.ndarray:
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

    A slow servo may never come near to its target. Where the action alone does as well, it is a velocity.
    """
    sizes = np.square(actions).sum(axis=0)[:, None]
    gaps, shares = sizes + np.square(now).sum(axis=0) - 2 * actions.T @ now, []
    for step in steps:
        along, size = actions.T @ step, np.square(step).sum(axis=0)
        by_gap = (along - (now * step).sum(axis=0)).clip(0) ** 2 / (gaps.clip(0) * size + TINY)
        shares.append((by_gap, along**2 / (sizes * size + TINY)))
    by_gap, by_action = np.max(shares, axis=0)
    return np.where(by_gap > by_action, (1 - by_gap).clip(0), np.inf)


def _forces(
    found: Pairs, actions: np.ndarray, now: np.ndarray, steps: list[np.ndarray], periods: np.ndarray
) -> list[int]:
    """The supposed targets that only resemble their columns, as a torque may a speed.

    Given the columns that are no joints, the action itself explains their steps far better than the gap does.
    """
    targets = [action for action, (*_, is_target) in found.items() if is_target]
    others = np.delete(now, [column for column, *_ in found.values()], axis=1)
    if not targets or not 0 < 3 * others.shape[1] < len(now):
        return []
    own, gains, biases, _ = np.array([found[action] for action in targets]).T
    own, others = own.astype(int), others - others.mean(axis=0)
    gaps = actions[:, targets] * gains + biases - now[:, own]
    moves = [step[:, own] for step in steps]
    values = np.hstack([actions[:, targets], gaps - turns(gaps, periods[own]), *moves])
    values, others = values - values.mean(axis=0), others / (others.std(axis=0) + TINY)
    values -= others @ np.linalg.lstsq(others, values, rcond=None)[0]
    pushes, gaps, *left = np.split(values, 2 + len(steps), axis=1)
    by_action, by_gap = (
        np.min(
            [it.var(axis=0) - (it * by).mean(axis=0) ** 2 / (by.var(axis=0) + TINY) for it in left], axis=0
        )
        for by in (pushes, gaps)
    )
    return np.array(targets)[by_action + 1e-7 * moves[0].var(axis=0) < VELOCITY * by_gap].tolist()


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


def _line(actions: np.ndarray, outcomes: list[np.ndarray]) -> np.ndarray:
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
