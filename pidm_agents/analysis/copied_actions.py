"""Actions that are the measured state logged again, in place of the command."""

from collections.abc import Iterator

import numpy as np

from pidm_agents.analysis.encoded import action_name
from pidm_agents.analysis.findings import Fault, Repair, to_leave_out
from pidm_agents.analysis.motion import Motion
from pidm_agents.analysis.units import UNIT_RATIOS
from pidm_agents.base.messages import counted
from pidm_agents.data.dataset import spread_out
from pidm_agents.data.demonstrations import Demonstrations

UNITS = np.r_[1, UNIT_RATIOS, 1 / UNIT_RATIOS]
MIN_LEAD = 0.4  # steps: a target that leads the state by less moves no servo. The next state leads by one


def copied_actions(demos: Demonstrations, motion: Motion) -> Iterator[Fault]:
    """Episodes in which half the action's columns or more equal one of the state, and do not lead it."""
    dataset, every = motion.dataset, np.arange(len(motion.steps))
    rows = np.flatnonzero(dataset.acted & (every > dataset.first) & dataset.has_future)
    rows = spread_out(rows, max(5000, 50 * len(demos)))
    columns = np.flatnonzero(motion.travels)
    if len(rows) < 10 or not len(columns):
        return
    states, actions = dataset.observations[rows][:, columns], dataset.actions[rows]
    # A speed from the rows on both sides shares no sensor noise with this row's state.
    calm = np.where(motion.jolts, 0, motion.steps)[:, columns]
    speeds = (calm[rows] + calm[rows - 1]) / 2
    episodes, varying = motion.episodes[rows], np.flatnonzero(np.ptp(actions, axis=0) > 0)
    leads, example = [], ""
    for column in varying.tolist():
        if (match := _match(actions[:, column], states, speeds)) is not None:
            source, ahead = match
            if _is_tracking_error(source, states, calm[rows], episodes):
                continue
            speed = speeds[:, source]
            along, moved = (np.bincount(episodes, speed * each, len(demos)) for each in (ahead, speed))
            leads.append(np.divide(along, moved, out=np.full(len(demos), np.nan), where=moved > 0))
            if not example and (np.abs(leads[-1]) < MIN_LEAD).any():
                example = f", as action {action_name(demos, column)} does {motion.names[columns[source]]}"
    if not leads or len(leads) < len(varying) / 2:
        return
    copied = (np.array(leads) < MIN_LEAD).sum(axis=0)
    moved = np.isfinite(leads).sum(axis=0)
    numbers = np.flatnonzero((copied > 0) & (2 * copied >= moved + len(varying) - len(leads))).tolist()
    if not numbers:
        return
    problem = (
        f"The actions of {counted(len(numbers), 'episode')} only copy the state{example}. "
        "They say to stay put, so an agent that learns them never moves."
    )
    if len(numbers) < np.count_nonzero(moved):
        yield to_leave_out("copied-state", problem, "Log the commands instead, or", numbers, len(demos))
        return
    own = np.array(leads)
    shift = 1 + int(np.clip(round(-np.median(own[own < MIN_LEAD])), 0, 3))  # a copy may be of an earlier row
    fix = (
        "Log the commands instead. If the machine takes position targets, the next state can stand in for "
        f"them: read with --read shift_actions={shift}, added to any shift that you already apply."
    )
    yield Fault("copied-state", problem, fix, tuple(numbers), Repair(shift_actions=shift))


def _match(action: np.ndarray, states: np.ndarray, speeds: np.ndarray) -> tuple[int, np.ndarray] | None:
    """The column of `states` that `action` follows, and how far it is ahead of it, in that column's units.

    A linear controller's action is a rescaled state too. So a copy must be in a usual unit, unless the state
    fails to predict its own motion, as it would under such a controller.
    """
    spread, centred = states.std(axis=0) + 1e-30, states - states.mean(axis=0)
    slopes = centred.T @ action / len(action) / spread**2
    units = UNITS[np.abs(np.log(np.abs(slopes)[:, None] / UNITS + 1e-30)).argmin(axis=1)]
    units = np.where(np.abs(slopes / units - 1) < 0.1, units, 1)
    ahead = action[:, None] / units - states
    misfit = np.sqrt(np.square(ahead).mean(axis=0)) / spread
    if misfit[best := int(misfit.argmin())] < 0.3:
        led = (misfit < 0.7) & ((ahead * speeds).sum(axis=0) > 0.8 * _norms(ahead) * _norms(speeds) + 1e-30)
        # It may copy a reference, such as a leader arm, and lead the follower.
        best = int(np.where(led, misfit, np.inf).argmin()) if led.any() and not led[best] else best
        return best, ahead[:, best]
    if (fit := slopes * spread / action.std())[best := int(np.abs(fit).argmax())] ** 2 < 0.99:
        return None
    design, speed = np.column_stack([centred / spread, np.ones(len(action))]), speeds[:, best]
    if (speed - design @ np.linalg.lstsq(design, speed, rcond=1e-7)[0]).var() < 0.5 * speed.var():
        return None
    return best, (action - action.mean()) / slopes[best] - centred[:, best]


def _is_tracking_error(column: int, states: np.ndarray, steps: np.ndarray, episodes: np.ndarray) -> bool:
    """Whether a state column is the distance to a goal. An action in proportion to that is feedback.

    Such a column decays to zero, or is the difference between a goal and a column that it drives.
    `states` and `steps` are (N, columns), and `episodes` has each row's episode.
    """
    error, change = states[:, column], steps[:, column]
    cosines = error @ steps / (_norms(error) * _norms(steps) + 1e-30)
    ends = error[np.flatnonzero(np.diff(episodes, append=-1))]
    if cosines[column] < -0.6 and np.median(np.abs(ends)) < 0.3 * np.sqrt(np.square(error).mean()):
        return True
    goal_steps = change + steps[:, cosines.argmax()]
    candidates = np.where(np.arange(steps.shape[1]) == column, 0, steps)  # zero stands for a fixed goal
    return cosines.max() > 0.7 and _norms(candidates - goal_steps[:, None]).min() < 0.1 * _norms(change)


def _norms(columns: np.ndarray) -> np.ndarray:
    return np.linalg.norm(columns, axis=0)
