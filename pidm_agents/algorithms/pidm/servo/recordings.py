"""Demonstrations as the paths of joints, and what the other columns are to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.distance import cdist

from pidm_agents.data.columns import Columns
from pidm_agents.data.dataset import Dataset, spread_out, whole_episodes
from pidm_agents.data.spaces import categories
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.scene.joints import ARM, SLOW, TINY, Joints, turns, unwrapped

MAX_EPISODES = 200  # that are kept
PAUSE = 8  # steps
BLURS = (0.6, 1.0, 1.5, 2.5)  # steps


@dataclass(frozen=True, eq=False)
class Recordings:
    """`dataset` is in the spaces' own terms. The masks are over its observation columns."""

    dataset: Dataset
    joints: Joints
    cues: np.ndarray  # flags and ids, which say what to do next
    fixed: np.ndarray  # values that differ only between episodes, such as a goal
    others: np.ndarray  # whatever else moves: objects, speeds, efforts

    @classmethod
    def of(cls, pipeline: Pipeline[Any]) -> "Recordings":
        """Sort the columns of what `pipeline` was fitted to."""
        dataset, space, settings = pipeline.table, pipeline.state_space, pipeline.settings
        ids = categories(space)[1] > 0
        columns, joints = Columns.of(dataset, ids), pipeline.joints
        rest = ~columns.constant & ~np.isin(np.arange(len(ids)), [*joints.columns, *settings.ignore])
        cues = ~columns.continuous | np.isin(np.arange(len(ids)), settings.match_on)
        return cls(
            dataset, joints, rest & cues, rest & ~cues & ~columns.moving, rest & ~cues & columns.moving
        )

    @cached_property
    def episodes(self) -> list[np.ndarray]:
        """The rows of each episode that has actions. Of too many, the first and the last are kept."""
        data = self.dataset
        firsts = np.unique(data.first[data.acted & data.has_future])
        firsts = np.union1d(firsts[: MAX_EPISODES // 2], firsts[-MAX_EPISODES // 2 :])
        return [np.arange(first, data.last[first] + 1) for first in firsts]

    @cached_property
    def poses(self) -> np.ndarray:
        """(N, joints), without jumps of a period, and with every episode on the first one's turn."""
        data, period = self.dataset, self.joints.period
        poses = unwrapped(data.observations[:, self.joints.columns], period, data.first)
        return poses - turns(poses[data.first] - poses[0], period)

    @cached_property
    def actions(self) -> np.ndarray:
        """(N, action width), with targets on their poses' turns. A final row keeps the last."""
        data, joints = self.dataset, self.joints
        actions = data.actions[np.arange(len(data)) - ~data.acted].astype(float)
        wanted = actions[:, joints.actions] * joints.gain + joints.bias
        changes = np.where(joints.is_target, turns(wanted - self.poses, joints.period), 0)
        actions[:, joints.actions] -= changes / joints.gain
        return actions

    @cached_property
    def smooth(self) -> np.ndarray:
        """(action width,) whether an action may lie between recorded ones: not if it has just two values."""
        recorded = self.dataset.actions[self.dataset.acted]
        low, high = recorded.min(axis=0), recorded.max(axis=0)
        return ((recorded > low) & (recorded < high)).any(axis=0) | (low == high)

    @cached_property
    def played(self) -> np.ndarray:
        """`actions`, with each target blurred until it is no rougher than its joint was.

        The recorded robot smoothed them, which a quicker one would not.
        """
        joints, played = self.joints, self.actions.copy()
        rough = joints.is_target & self.smooth[joints.actions]

        def jerk(values: np.ndarray) -> np.ndarray:
            return np.square(np.vstack([np.diff(values[rows], 3, axis=0) for rows in self.episodes])).sum(0)

        for blur in BLURS:
            rough &= jerk(played[:, joints.actions] * joints.gain) > jerk(self.poses)
            for rows in self.episodes if rough.any() else ():
                cells = np.ix_(rows, joints.actions[rough])
                played[cells] = gaussian_filter1d(self.actions[cells], blur, axis=0, mode="nearest")
        return played

    @cached_property
    def leads(self) -> np.ndarray:
        """(N, joints): how far each target is from its joint; 0 for a velocity."""
        joints = self.joints
        return (self.played[:, joints.actions] * joints.gain + joints.bias - self.poses) * joints.is_target

    @cached_property
    def ranges(self) -> np.ndarray:
        """(joints,) how far each moves in an episode."""
        return np.mean([np.ptp(self.poses[episode], axis=0) for episode in self.whole], axis=0)

    @cached_property
    def scale(self) -> np.ndarray:
        """(joints,) weights under which a difference has length 1 if each joint is off by its usual range.

        A joint that moves little more than it trails its target, or jitters, counts for little.
        """
        rows, ranges = np.concatenate(self.episodes), self.ranges
        jitter = np.vstack([np.diff(self.poses[episode], 2, axis=0) for episode in self.episodes])
        noise = np.median(np.square(self.leads[rows]), axis=0) + np.square(jitter).sum(axis=0) / len(rows)
        shares = (ranges**2 / (ranges**2 + 50 * noise + TINY)) ** 4
        return np.sqrt(shares / (shares.sum() + TINY)) / (ranges + TINY)

    @cached_property
    def whole(self) -> list[np.ndarray]:
        """The episodes that are not mere pieces of the task, as corrections are."""
        return whole_episodes(self.episodes)

    def required_flags(self) -> np.ndarray:
        """(N, cues) whether each must match at each row.

        One that changed while the joints rested is a signal to wait for. One that changed as they moved, as
        on a contact, may come a little sooner or later.
        """
        data, rows = self.dataset, np.arange(len(self.dataset))
        before = np.maximum(rows - 2, data.first)
        speed = np.linalg.norm((self.poses - self.poses[before]) * self.scale, axis=1)
        cues = data.observations[:, self.cues]
        changes = (cues != cues[np.maximum(rows - 1, data.first)]) & (speed > 0.3 * speed.mean())[:, None]
        count = changes.cumsum(axis=0)
        return count[data.ahead(rows, PAUSE)] == count[np.maximum(rows - PAUSE, data.first)]

    def suit(self, phases: bool) -> bool:
        """Whether to choose the design. `phases`: whether the environment tells the task's stages apart."""
        targets = self.joints.is_target
        needed = (self.smooth & (np.ptp(self.actions, axis=0) > 0)).sum() * (
            0.75 if self.others.any() else 0.5
        )
        if len(targets) < max(needed, 1) or not self.scale.any():
            return False
        if self.others.any() and (
            self._is_gait() or self._reacts() or not (targets.sum() >= ARM or self._are_by_products())
        ):
            return False
        return bool(targets.mean() >= 0.5 or (not phases and self._are_ambiguous()))

    @cached_property
    def _inner(self) -> np.ndarray:
        return spread_out(np.concatenate([rows[2:-1] for rows in self.episodes]), 5000)

    def _is_gait(self) -> bool:
        """Whether most joints swing within a few steps, as legs do, whose torques then look like targets."""
        rows = self._inner
        steps = self.poses[rows + 1] - self.poses[rows]
        return len(rows) > 100 and bool(
            np.mean(steps.var(axis=0) > SLOW * self.poses[rows].var(axis=0)) > 0.5
        )

    def _reacts(self) -> bool:
        """Whether the other columns predict the actions far better than the joints' own past does."""
        rows, others = self._inner, self.dataset.observations[:, self.others]
        own = np.hstack(
            [it[rows - lag] for it in (self.poses, np.roll(self.actions, 1, 0)) for lag in (0, 1)]
        )
        both = np.hstack([own, others[rows], others[rows - 1]])
        if len(rows) < 3 * both.shape[1]:
            return False
        before, after = (_unexplained(inputs, self.actions[rows]) for inputs in (own, both))
        return bool(np.median((after + 1e-6) / (before + 1e-6)) < 0.3)

    def _are_by_products(self) -> bool:
        """Whether each other column is a speed of the joints, an effort, or a clock.

        Each kind is tried alone. Together they would also explain a column that the actions react to.
        """
        rows, data = self._inner, self.dataset
        clocks = np.c_[rows, rows - data.first[rows]]
        kinds = (self.poses[rows] - self.poses[rows - 1], self.leads[rows - 1], clocks)
        most = 0.05 if len(self.joints) > 1 else 0.005  # a lone pair may be a chance likeness
        others = data.observations[rows][:, self.others]
        return len(rows) > 10 and bool(
            (np.min([_unexplained(it, others) for it in kinds], axis=0) < most).all()
        )

    def _are_ambiguous(self) -> bool:
        """Whether most episodes pause or meet their own path, so that a state does not say what is next."""
        found, joints = [], self.joints
        for rows in self.whole[:10]:
            stride = -(-len(rows) // 1000)
            path = (self.poses[rows] * self.scale)[::stride]
            asked = (self.actions[rows][:, joints.actions] * joints.gain + joints.bias) * ~joints.is_target
            speeds = np.linalg.norm((asked + self.leads[rows]) * self.scale, axis=1)[::stride] * stride
            step, travel = np.quantile(speeds, 0.75), speeds.cumsum()
            states = np.c_[path, self.dataset.observations[rows][::stride, self.cues]]
            gaps, to_end = cdist(states, states), np.linalg.norm(path - path[-1], axis=1)
            goes_on = np.maximum.accumulate(to_end[::-1])[::-1] > 5 * step
            crosses = (gaps < step) & (travel - travel[:, None] > 15 * step) & goes_on[:, None]
            rests = (travel[PAUSE:] - travel[:-PAUSE] < 2 * step) & (np.diagonal(gaps, PAUSE) < step)
            # Where cues tell the stages apart, a loop within one is a fumble, which is better cut short.
            found.append((crosses.any() and not self.cues.any()) or (rests & goes_on[:-PAUSE]).any())
        return bool(np.mean(found) > 0.5)


def _unexplained(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The share of each target's variance that a linear fit leaves."""
    inputs, targets = ((x - x.mean(axis=0)) / (x.std(axis=0) + TINY) for x in (inputs, targets))
    weights, _, rank, _ = np.linalg.lstsq(inputs, targets, rcond=None)
    return np.square(targets - inputs @ weights).sum(axis=0) / max(len(inputs) - int(rank), 1)
