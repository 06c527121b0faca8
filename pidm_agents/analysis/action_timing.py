"""Finding actions that were logged some rows before or after the step that they caused."""

import numpy as np

from pidm_agents.analysis.transitions import Transitions
from pidm_agents.data.dataset import spread_out

REACH = 4  # rows that are tried on each side; a shift at the very end is not reported
SHIFTS = np.arange(-REACH, REACH + 1)
EXPLAINED = 0.25  # of the action's variance: with less error, a fit explains the action
FLOOR = 1e-4  # of the action's variance: smaller errors all count as zero
WINDOW = 4  # steps over which optical flow is summed, so that rounding to whole pixels cancels


def likely_shift(data: Transitions) -> int | None:
    """How many rows late the actions were logged: negative if early, or `None` if the states cannot tell.

    The states before and after a step predict the action that caused it far better together than either
    does alone. That is not so for a mere reaction to a state, so feedback is not mistaken for a shift. The
    shifted action must also be predicted clearly better than the one on the step's own row.
    """
    dataset, rows = data.dataset, data.rows
    inner = (rows - REACH >= dataset.first[rows]) & (rows + REACH <= dataset.last[rows])
    chosen = spread_out(np.flatnonzero(inner & dataset.acted[dataset.ahead(rows, REACH)]), 5000)
    if len(chosen) < 30 + 4 * data.states.shape[1]:
        return None
    chosen = chosen[_without_jolts(data.states[chosen], data.futures[chosen])]
    before, after = data.states[chosen], data.futures[chosen]
    actions = _standardised(data.encode(dataset.actions[(rows[chosen, None] + SHIFTS).ravel()]))
    actions = actions.reshape(len(chosen), -1)  # each shift's action, side by side
    errors = [  # each is (shifts, action features)
        _squared_residuals(design, actions).mean(axis=0).reshape(len(SHIFTS), -1)
        for design in (
            _nonlinear_features(before),
            _nonlinear_features(after),
            np.hstack([_nonlinear_features(before), after - before]),
        )
    ]
    by_before, by_after, by_both = (error.mean(axis=1) + FLOOR for error in errors)
    ratios = by_both / np.minimum(by_before, by_after)
    best = _dip(ratios)
    # A logger shifts every column. One that lags alone, as a gripper may, is outvoted.
    there, here = errors[2][[best, REACH]] + 1e-9
    agreed = (there < 0.8 * here).sum() > (here < 0.8 * there).sum()
    limit = 0.3 if SHIFTS[best] < 0 else 0.5  # any machine's lag makes its actions look a little early
    if agreed and ratios[best] < min(0.7 * ratios[REACH], limit) and by_both[best] < 0.8 * by_both[REACH]:
        return int(SHIFTS[best])
    return 0 if by_both[REACH] < EXPLAINED and ratios[REACH] < 0.7 else None


def likely_shift_by_flow(data: Transitions, flow: np.ndarray) -> int:
    """`likely_shift` from the `optical_flow` of images, or 0: the row whose action it predicts clearly best.

    Momentum makes movement follow earlier actions too. So before actions are called early, those on the
    step's own row may also be predicted from the flow of the step before.
    """
    dataset, rows, window = data.dataset, data.rows, np.arange(WINDOW)
    ahead = REACH + WINDOW - 1
    rows = rows[(rows - REACH >= dataset.first[rows]) & (rows + ahead <= dataset.last[rows])]
    rows = rows[dataset.acted[rows + ahead] & ~np.isnan(flow[rows + WINDOW - 1, 0])]
    if len(rows) < 30 + 8 * flow.shape[1]:
        return 0
    moved, moved_before = (flow[rows[:, None] + window - lag].sum(axis=1) for lag in (0, 1))
    actions = data.encode(dataset.actions)[rows[:, None, None] + SHIFTS[:, None] + window].sum(axis=2)
    actions = actions[:, :, actions.std(axis=0).min(axis=0) > 1e-6]  # (rows, shifts, features that vary)
    if not actions.size:
        return 0
    design = np.column_stack([np.ones(len(rows)), moved])
    plain, with_momentum = (
        _squared_residuals(inputs, _standardised(actions.reshape(len(rows), -1)))
        .mean(axis=0)
        .reshape(len(SHIFTS), -1)
        + FLOOR
        for inputs in (design, np.hstack([design, moved_before]))
    )
    if not (shown := plain.min(axis=0) < EXPLAINED).any():
        return 0
    errors = plain[:, shown].mean(axis=1)
    best = _dip(errors)
    own = with_momentum[REACH, shown].mean() if SHIFTS[best] < 0 else errors[REACH]
    return int(SHIFTS[best]) if errors[best] < 0.6 * own else 0


def _dip(errors: np.ndarray) -> int:
    """The index in `SHIFTS` of the lowest of `errors`, or that of no shift if they do not rise on both sides.

    With smooth actions, such as position targets, the error falls towards one end whatever the timing.
    """
    best = int(errors.argmin())
    return best if errors[best] < 0.9 * min(errors[0], errors[-1]) else REACH


def unexplained_by_flow(data: Transitions, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The triples whose `optical_flow` is known, and their `unexplained_actions` given that flow."""
    known = np.flatnonzero(~np.isnan(flow[data.rows, 0]))
    design = np.column_stack([np.ones(len(known)), flow[data.rows[known]]])
    return known, _squared_residuals(design, _standardised(data.actions)[known]).mean(axis=1)


def unexplained_actions(data: Transitions) -> np.ndarray:
    """(N,) each action's squared distance from the one that usually causes its step, in action variances."""
    design = np.hstack([_nonlinear_features(data.states), data.futures - data.states])
    return _squared_residuals(design, _standardised(data.actions)).mean(axis=1)


def _without_jolts(states: np.ndarray, futures: np.ndarray) -> np.ndarray:
    """(N,) a mask of the steps that are not rare jolts, such as a collision, which would dominate a fit."""
    surprise = _squared_residuals(_nonlinear_features(states), futures - states)
    return (surprise <= 9 * np.quantile(surprise, 0.98, axis=0) + 1e-10).all(axis=1)


def _nonlinear_features(states: np.ndarray) -> np.ndarray:
    """A constant, the states, and up to 32 fixed random tanh features of them."""
    rng, count = np.random.default_rng(0), min(32, len(states) // 10)
    mixed = states @ rng.normal(size=(states.shape[1], count)) / max(states.shape[1], 1) ** 0.5
    return np.column_stack([np.ones(len(states)), states, np.tanh(mixed + rng.normal(size=count))])


def _squared_residuals(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(N, targets) the squared residuals of a linear fit, corrected for its degrees of freedom."""
    weights, _, rank, _ = np.linalg.lstsq(design, targets, rcond=1e-7)
    return np.square(targets - design @ weights) * len(design) / max(len(design) - int(rank), 1)


def _standardised(actions: np.ndarray) -> np.ndarray:
    return (actions - actions.mean(axis=0)) / np.maximum(actions.std(axis=0), 1e-9)
