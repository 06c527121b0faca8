"""Which logged action goes with which change of state."""

import numpy as np

from pidm_agents.analysis.transitions import Transitions
from pidm_agents.data.dataset import spread_out

MAX_SHIFT = 3
FLOOR = 1e-4  # of the action's variance: errors below it are all as good as none
WINDOW = 4  # steps over which optical flow is summed, so that rounding to whole pixels cancels


def likely_shift(data: Transitions) -> int:
    """How many rows late the actions were logged: negative if early, 0 if on time or if it cannot be told.

    The action that caused a step is told by the states before and after it together far better than by
    either alone. A mere reaction to a state is not, so feedback is not mistaken for a shift. The shifted
    action must also be told clearly better than the one on the step's own row.
    """
    dataset, rows = data.dataset, data.rows
    shifts = np.arange(-MAX_SHIFT, MAX_SHIFT + 1)
    inner = (rows - MAX_SHIFT >= dataset.first[rows]) & (rows + MAX_SHIFT <= dataset.last[rows])
    chosen = spread_out(np.flatnonzero(inner & dataset.acted[dataset.ahead(rows, MAX_SHIFT)]), 5000)
    if len(chosen) < 30 + 4 * data.states.shape[1]:
        return 0
    chosen = chosen[_ordinary(data.states[chosen], data.futures[chosen])]
    before, after = data.states[chosen], data.futures[chosen]
    actions = _standardised(data.encode(dataset.actions[(rows[chosen, None] + shifts).ravel()]))
    actions = actions.reshape(len(chosen), -1)  # each shift's action, side by side
    by_before, by_after, by_both = (
        _squared_residuals(design, actions).reshape(len(chosen), len(shifts), -1).mean(axis=(0, 2)) + FLOOR
        for design in (_curved(before), _curved(after), np.hstack([_curved(before), after - before]))
    )
    left = by_both / np.minimum(by_before, by_after)
    best = left.argmin()
    clear = left[best] < 0.7 * min(left[MAX_SHIFT], 0.7) and by_both[best] < 0.8 * by_both[MAX_SHIFT]
    return int(shifts[best]) if clear else 0


def likely_shift_by_flow(data: Transitions, flow: np.ndarray) -> int:
    """`likely_shift`, from the `optical_flow` of images: the row whose action that tells clearly best.

    Momentum makes movement follow earlier actions too. So before actions are called early, those on the
    step's own row may also be told by the flow of the step before.
    """
    dataset, rows = data.dataset, data.rows
    shifts, window = np.arange(-MAX_SHIFT, MAX_SHIFT + 1), np.arange(WINDOW)
    reach = MAX_SHIFT + WINDOW - 1
    rows = rows[(rows - MAX_SHIFT >= dataset.first[rows]) & (rows + reach <= dataset.last[rows])]
    rows = rows[dataset.acted[rows + reach] & ~np.isnan(flow[rows + WINDOW - 1, 0])]
    if len(rows) < 30 + 8 * flow.shape[1]:
        return 0
    moved, moved_before = (flow[rows[:, None] + window - lag].sum(axis=1) for lag in (0, 1))
    actions = data.encode(dataset.actions)[rows[:, None, None] + shifts[:, None] + window].sum(axis=2)
    actions = actions[:, :, actions.std(axis=0).min(axis=0) > 1e-6]  # (rows, shifts, features that vary)
    if not actions.size:
        return 0
    design = np.column_stack([np.ones(len(rows)), moved])
    plain, with_momentum = (
        _squared_residuals(inputs, _standardised(actions.reshape(len(rows), -1)))
        .mean(axis=0)
        .reshape(len(shifts), -1)
        + FLOOR
        for inputs in (design, np.hstack([design, moved_before]))
    )
    if not (shown := plain.min(axis=0) < 0.25).any():
        return 0
    errors = plain[:, shown].mean(axis=1)
    best = errors.argmin()
    own = with_momentum[MAX_SHIFT, shown].mean() if shifts[best] < 0 else errors[MAX_SHIFT]
    return int(shifts[best]) if errors[best] < 0.6 * own else 0


def unexplained_by_flow(data: Transitions, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The triples whose `optical_flow` is known, and `unexplained_actions` for them by that."""
    known = np.flatnonzero(~np.isnan(flow[data.rows, 0]))
    design = np.column_stack([np.ones(len(known)), flow[data.rows[known]]])
    return known, _squared_residuals(design, _standardised(data.actions)[known]).mean(axis=1)


def unexplained_actions(data: Transitions) -> np.ndarray:
    """(N,) each action's squared distance from the one that usually causes its step, in action variances."""
    design = np.hstack([_curved(data.states), data.futures - data.states])
    return _squared_residuals(design, _standardised(data.actions)).mean(axis=1)


def _ordinary(states: np.ndarray, futures: np.ndarray) -> np.ndarray:
    """A mask without the rare jolts, such as a collision, one of which would outweigh the rest in a fit."""
    surprise = _squared_residuals(_curved(states), futures - states)
    return (surprise <= 9 * np.quantile(surprise, 0.98, axis=0) + 1e-10).all(axis=1)


def _curved(states: np.ndarray) -> np.ndarray:
    """The states, a constant, and as many fixed smooth functions of them as their number supports."""
    rng, count = np.random.default_rng(0), min(32, len(states) // 10)
    mixed = states @ rng.normal(size=(states.shape[1], count)) / max(states.shape[1], 1) ** 0.5
    return np.column_stack([np.ones(len(states)), states, np.tanh(mixed + rng.normal(size=count))])


def _squared_residuals(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of a linear fit, corrected for its degrees of freedom."""
    weights, _, rank, _ = np.linalg.lstsq(design, targets, rcond=1e-7)
    return np.square(targets - design @ weights) * len(design) / max(len(design) - int(rank), 1)


def _standardised(actions: np.ndarray) -> np.ndarray:
    return (actions - actions.mean(axis=0)) / np.maximum(actions.std(axis=0), 1e-9)
