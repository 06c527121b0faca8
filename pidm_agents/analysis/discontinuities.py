"""Finding resets inside an episode, and gaps where frames were dropped."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from pidm_agents.analysis.findings import Fault, Repair, to_leave_out
from pidm_agents.analysis.motion import Motion
from pidm_agents.base.messages import counted
from pidm_agents.data.dataset import spread_out
from pidm_agents.data.demonstrations import Demonstrations

MIN_STEPS = 20  # that are needed to estimate a usual step
SURE, LIKELY = 9.0, 4.0  # how many local errors a step must overshoot by: once, or three times an episode


def find_resets(demos: Demonstrations) -> dict[int, list[int]]:
    """For each episode with resets inside it, the steps at which a new episode starts."""
    motion = Motion.of(demos)
    return {} if motion is None else motion.by_episode(_resets(motion) + 1)


def discontinuities(demos: Demonstrations, motion: Motion) -> Iterator[Fault]:
    """The faults ``reset`` and ``dropped-frames``."""
    if found := motion.by_episode((rows := _resets(motion)) + 1):
        problem = (
            f"The state leaps as at a reset {counted(len(rows), 'time')} inside "
            f"{counted(len(found), 'episode')}, first {_first(demos, found)}."
        )
        fix = "Split them there, or name the log's own episode column with --read episode=NAME."
        yield Fault("reset", problem, fix, tuple(found), Repair(split_at_resets=True))
        motion = replace(
            motion, steps=np.where(np.isin(np.arange(len(motion.steps)), rows)[:, None], 0, motion.steps)
        )
    if found := motion.by_episode((rows := _gaps(motion, rows)) + 1):
        problem = (
            f"Frames seem to be missing in {counted(len(found), 'episode')}: the state moves two or more "
            f"steps' worth at once in {counted(len(rows), 'place')}, first {_first(demos, found)}."
        )
        if len(found) <= len(demos) / 2:
            yield to_leave_out("dropped-frames", problem, "If you can spare them,", found, len(demos))
        else:
            fix = (
                "A few gaps do little harm. If there are many, lighten the recorder's load and record again."
            )
            yield Fault("dropped-frames", problem, fix, tuple(found))


def _first(demos: Demonstrations, found: dict[int, list[int]]) -> str:
    return f"at step {found[min(found)][0]} of {demos[min(found)].name}"


def _resets(motion: Motion) -> np.ndarray:
    """The rows after which the state jumps unpredictably, in most columns or back to where episodes start.

    A leap onwards along the way that the state was going is a gap instead.
    """
    dataset, used = motion.dataset, motion.travels
    rows, jolted = np.flatnonzero(dataset.has_future), motion.jolts[:, used].sum(axis=1)
    if len(rows) < MIN_STEPS or not jolted.any():
        return rows[:0]
    steps, expected = motion.expected(rows)
    errors = np.zeros(len(dataset))
    errors[rows] = np.linalg.norm((steps - expected)[:, used], axis=1)
    around = np.max([motion.shifted(errors, by) for by in (-3, -2, -1, 1, 2, 3)], axis=0)
    surprise = errors / np.maximum(around, np.quantile(errors[rows], 0.9) + 1e-9)
    rows = np.flatnonzero((jolted > 0) & (surprise > 3))

    spread = dataset.observations[:, used].std(axis=0) * used.sum() ** 0.5
    states, moves = dataset.observations[:, used] / spread, motion.steps[:, used] / spread
    starts = cKDTree(states[spread_out(np.unique(dataset.first), 1000)])
    back = starts.query(states[rows])[0] > 2.5 * (starts.query(states[rows + 1])[0] + 0.05)
    most = (jolted[rows] > used.sum() / 2) | (jolted[rows] >= max(5, used.sum() / 3))
    leap, onward = moves[rows], np.ones(len(rows), dtype=bool)
    for way in (motion.shifted(moves, by)[rows] for by in (-1, 1)):
        size, speed = np.linalg.norm(leap, axis=1), np.linalg.norm(way, axis=1)
        onward &= ((leap * way).sum(axis=1) > 0.8 * size * speed) & (size < 15 * speed)
    return rows[(back | (most & (surprise[rows] > 5))) & ~onward]


def _gaps(motion: Motion, resets: np.ndarray) -> np.ndarray:
    """The rows whose step goes the way that its action and neighbours predict, but twice as far or more.

    Uneven timing, and contacts, make steps fall short as often as they overshoot. A gap only overshoots.
    """
    dataset, used, every = motion.dataset, motion.travels & ~motion.snaps, np.arange(len(motion.steps))
    inner = (every > dataset.first) & (every + 1 < dataset.last)
    rows = np.flatnonzero(inner & ~np.isin(every, resets[:, None] + [-1, 0, 1]))
    if len(rows) < MIN_STEPS + 2 * used.sum() or not used.any():
        return rows[:0]
    steps, expected = (
        each[:, used] for each in motion.expected(rows, *(motion.shifted(motion.steps, by) for by in (-1, 1)))
    )
    errors = np.zeros((len(every), used.sum()), np.float32)
    errors[rows] = np.abs(steps - expected).clip(max=5)  # so that one gap hides no other
    nearby = 1.5 * sum(motion.shifted(errors, by)[rows] for by in (-5, -4, -3, -2, 2, 3, 4, 5)) / 8
    missed, expected = (steps - expected) / (nearby + 0.3), expected / (nearby + 0.3)
    size = np.linalg.norm(expected, axis=1) + 1e-9
    excess = (missed * expected).sum(axis=1) / size
    aligned = np.abs(excess) > 0.8 * np.linalg.norm(missed, axis=1)
    # Setting off from rest is no gap, and the step beside a gap only seems to fall short.
    moves = motion.steps[:, used] / motion.typical_step[used]
    speeds, turns = np.linalg.norm(moves, axis=1), np.linalg.norm(moves[rows + 1] - moves[rows - 1], axis=1)
    slower, faster = np.sort([speeds[rows - 1], speeds[rows + 1]], axis=0)
    far = aligned & (slower > 0.1 * used.sum() ** 0.25) & (np.abs(excess) > 0.65 * size)
    steady = (speeds[rows] > 1.5 * faster) & (turns < 0.6 * faster)
    far &= np.where(excess > 0, steady | (excess > 4 * SURE), speeds[rows] < 0.6 * slower)
    episodes, found = motion.episodes[rows], np.zeros(len(rows), dtype=bool)
    for level, fewest in ((SURE, 1), (LIKELY, 3)):
        over, short = far & (excess > level), far & (excess < -level)
        short &= ~np.roll(over, 1) & ~np.roll(over, -1)
        overs, shorts = (np.bincount(episodes, each) for each in (over, short))
        if over.sum() > 2 * short.sum():
            found |= over & (overs - shorts >= fewest)[episodes]
    return rows[found]
