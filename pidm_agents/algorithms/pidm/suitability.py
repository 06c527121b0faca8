"""Whether demonstrations of joints are ones to follow, or ones of a demonstrator who reacts to the state."""

import numpy as np
from scipy.spatial.distance import cdist

from pidm_agents.algorithms.pidm.follower.recordings import Recordings
from pidm_agents.data.dataset import spread_out
from pidm_agents.scene.joints import ARM, SLOW, TINY

PAUSE = 8  # steps


def suits_servo(recordings: Recordings, phases: bool) -> bool:
    """Whether to choose that design. `phases`: whether the environment tells the task's stages apart."""
    targets, sees_more = recordings.joints.is_target, recordings.others.any()
    needed = (recordings.smooth & (np.ptp(recordings.actions, axis=0) > 0)).sum() * (
        0.75 if sees_more else 0.5
    )
    if len(targets) < max(needed, 1) or not recordings.scale.any():
        return False
    rows = spread_out(np.concatenate([rows[2:-1] for rows in recordings.episodes]), 5000)
    if sees_more and (_is_gait(recordings, rows) or _reacts(recordings, rows)):
        return False
    if sees_more and targets.sum() < ARM and not _are_by_products(recordings, rows):
        return False
    return bool(targets.mean() >= 0.5 or (not phases and _are_ambiguous(recordings)))


def _is_gait(recordings: Recordings, rows: np.ndarray) -> bool:
    """Whether most joints swing within a few steps, as legs do, whose torques then look like targets."""
    return len(rows) > 100 and bool(
        np.mean(recordings.steps[rows].var(axis=0) > SLOW * recordings.poses[rows].var(axis=0)) > 0.5
    )


def _reacts(recordings: Recordings, rows: np.ndarray) -> bool:
    """Whether the other columns predict the actions far better than the joints' own past does."""
    others, actions = recordings.dataset.observations[:, recordings.others], recordings.actions
    own = np.hstack([it[rows - lag] for it in (recordings.poses, np.roll(actions, 1, 0)) for lag in (0, 1)])
    both = np.hstack([own, others[rows], others[rows - 1]])
    if len(rows) < 3 * both.shape[1]:
        return False
    before, after = (_unexplained(inputs, actions[rows]) for inputs in (own, both))
    return bool(np.median((after + 1e-6) / (before + 1e-6)) < 0.3)


def _are_by_products(recordings: Recordings, rows: np.ndarray) -> bool:
    """Whether each other column is a speed of the joints, an effort, or a clock.

    Each kind is tried alone. Together they would also explain a column that the actions react to.
    """
    data, joints = recordings.dataset, recordings.joints
    efforts, clocks = recordings.commands[rows - 1] * joints.is_target, np.c_[rows, rows - data.first[rows]]
    others = data.observations[rows][:, recordings.others]
    kinds = (recordings.steps[rows - 1], efforts, clocks)
    most = 0.05 if len(joints) > 1 else 0.005  # a lone pair may be a chance likeness
    return len(rows) > 10 and bool((np.min([_unexplained(it, others) for it in kinds], axis=0) < most).all())


def _are_ambiguous(recordings: Recordings) -> bool:
    """Whether most episodes pause or meet their own path, so that a state does not say what is next."""
    found = []
    for rows in recordings.whole[:10]:
        stride = -(-len(rows) // 1000)
        path = (recordings.poses[rows] * recordings.scale)[::stride]
        speeds = np.linalg.norm(recordings.commands[rows] * recordings.scale, axis=1)[::stride] * stride
        step, travel = np.quantile(speeds, 0.75), speeds.cumsum()
        states = np.c_[path, recordings.dataset.observations[rows][::stride, recordings.cues]]
        gaps, to_end = cdist(states, states), np.linalg.norm(path - path[-1], axis=1)
        goes_on = np.maximum.accumulate(to_end[::-1])[::-1] > 5 * step
        crosses = (gaps < step) & (travel - travel[:, None] > 15 * step) & goes_on[:, None]
        rests = (travel[PAUSE:] - travel[:-PAUSE] < 2 * step) & (np.diagonal(gaps, PAUSE) < step)
        # Where cues tell the stages apart, a loop within one is a fumble, which is better cut short.
        found.append((crosses.any() and not recordings.cues.any()) or (rests & goes_on[:-PAUSE]).any())
    return bool(np.mean(found) > 0.5)


def _unexplained(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The share of each target's variance that a linear fit leaves."""
    inputs, targets = ((x - x.mean(axis=0)) / (x.std(axis=0) + TINY) for x in (inputs, targets))
    weights, _, rank, _ = np.linalg.lstsq(inputs, targets, rcond=None)
    return np.square(targets - inputs @ weights).sum(axis=0) / max(len(inputs) - int(rank), 1)
