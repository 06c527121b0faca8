"""Demonstrations as the paths of *coordinates*: the joints, or a hand's axes, that the actions drive."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings
from pidm_agents.data.columns import Columns
from pidm_agents.data.dataset import Dataset, whole_episodes
from pidm_agents.data.spaces import categories
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.scene.glitches import repaired_scene
from pidm_agents.scene.hand import Hand, summed_turns, turn_of
from pidm_agents.scene.joints import TINY, Joints, turns, unwrapped

BLURS = (0.6, 1.0, 1.5, 2.5)  # steps


@dataclass(frozen=True, eq=False)
class Recordings:
    """`dataset` is in the spaces' own terms, with a column for each of `joints`. The masks are of columns."""

    dataset: Dataset
    episodes: list[np.ndarray]  # the rows of each that has actions
    joints: Joints  # the coordinates
    cues: np.ndarray  # flags and ids, which say what to do next
    fixed: np.ndarray  # values that differ only between episodes, such as a goal
    others: np.ndarray  # whatever else moves: objects, speeds, efforts
    models: tuple[Hand, ...] = ()  # of the position and the turn, where the coordinates are a hand's axes

    @classmethod
    def of(cls, pipeline: Pipeline[Any], tuning: FollowerSettings, rigid: bool = False) -> "Recordings":
        """What `pipeline` was fitted to. Of too many episodes, the first and the last are kept."""
        data, joints, settings = pipeline.table, pipeline.joints, pipeline.settings
        models = tuple[Hand, ...]()
        ids = categories(pipeline.state_space)[1] > 0
        columns, every = Columns.of(data, ids), np.arange(len(ids))
        used = [*joints.columns, *(c for point in pipeline.points for c in point.used if rigid)]
        rest = ~columns.constant & ~np.isin(every, [*used, *settings.ignore])
        cues = ~columns.continuous | np.isin(every, settings.match_on)
        firsts = np.unique(data.first[data.acted & data.has_future])
        firsts = np.union1d(firsts[: tuning.episodes // 2], firsts[-tuning.episodes // 2 :])
        episodes = [np.arange(first, data.last[first] + 1) for first in firsts]
        data = repaired_scene(data, pipeline.points, pipeline.hands, pipeline.extend_hands) if rigid else data
        if rigid and pipeline.hand is not None:
            data, joints, models = _axes(data, pipeline, pipeline.hand)
        elif rigid and pipeline.kinematics is not None:
            joints = replace(joints, in_hand=np.isin(joints.columns, pipeline.kinematics.columns))
        moves = rest & ~cues & columns.moving
        return cls(data, episodes, joints, rest & cues, rest & ~cues & ~moves, moves, models)

    @cached_property
    def poses(self) -> np.ndarray:
        """(N, coordinates), without jumps of a period, and with every episode on the first one's turn."""
        data, period = self.dataset, self.joints.period
        poses = unwrapped(data.observations[:, self.joints.columns], period, data.first)
        return poses - turns(poses[data.first] - poses[0], period)

    @cached_property
    def steps(self) -> np.ndarray:
        """(N, coordinates) from each pose to the next."""
        return self.poses[self.dataset.ahead(np.arange(len(self.dataset)), 1)] - self.poses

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
        """(action width,) whether an action may lie between recorded ones: not a switch of two values."""
        recorded = self.dataset.actions[self.dataset.acted]
        low, high = recorded.min(axis=0), recorded.max(axis=0)
        in_hand = np.isin(range(len(low)), self.joints.actions[self.joints.in_hand])
        return ((recorded > low) & (recorded < high)).any(axis=0) | (low == high) | in_hand

    @cached_property
    def played(self) -> np.ndarray:
        """`actions`, with each target blurred until it is no rougher than its joint was.

        The recorded robot smoothed them, which a quicker one would not.
        """
        joints, played = self.joints, self.actions.copy()
        rough = joints.is_target & self.smooth[joints.actions] & ~joints.in_hand

        def jerk(values: np.ndarray) -> np.ndarray:
            return np.square(np.vstack([np.diff(values[rows], 3, axis=0) for rows in self.episodes])).sum(0)

        for blur in BLURS:
            rough &= jerk(played[:, joints.actions] * joints.gain) > jerk(self.poses)
            for rows in self.episodes if rough.any() else ():
                cells = np.ix_(rows, joints.actions[rough])
                played[cells] = gaussian_filter1d(self.actions[cells], blur, axis=0, mode="nearest")
        return played

    @cached_property
    def commands(self) -> np.ndarray:
        """(N, coordinates): the step that a velocity asks for, or how far a target leads its pose."""
        joints = self.joints
        return self.played[:, joints.actions] * joints.gain + joints.bias - self.poses * joints.is_target

    @cached_property
    def ranges(self) -> np.ndarray:
        """(coordinates,) how far each moves in an episode."""
        return np.mean([np.ptp(self.poses[episode], axis=0) for episode in self.whole], axis=0)

    @cached_property
    def scale(self) -> np.ndarray:
        """(coordinates,) weights under which a difference has length 1 if each is off by its usual range.

        A joint that moves little more than it trails its target, or jitters, counts for little.
        """
        rows, ranges = np.concatenate(self.episodes), self.ranges
        jitter = np.vstack([np.diff(self.poses[episode], 2, axis=0) for episode in self.episodes])
        noise = np.median(np.square(self.commands[rows] * self.joints.is_target), axis=0)
        noise += np.square(jitter).sum(axis=0) / len(rows)
        shares = (ranges**2 / (ranges**2 + 50 * noise + TINY)) ** 4
        return np.sqrt(shares / (shares.sum() + TINY)) / (ranges + TINY)

    @cached_property
    def whole(self) -> list[np.ndarray]:
        """The episodes that are not mere pieces of the task, as corrections are."""
        return whole_episodes(self.episodes)

    @cached_property
    def signals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each is (N, cues): where one changed during a rest, as a lamp does; and in motion, as a contact."""
        data, rows = self.dataset, np.arange(len(self.dataset))
        speed = np.linalg.norm(
            (self.poses - self.poses[np.maximum(rows - 2, data.first)]) * self.scale, axis=1
        )
        cues, moving = data.observations[:, : len(self.cues)][:, self.cues], speed > 0.3 * speed.mean()
        changes = cues != cues[np.maximum(rows - 1, data.first)]
        return changes & ~moving[:, None], changes & moving[:, None]


def _axes(table: Dataset, pipeline: Pipeline[Any], hand: Hand) -> tuple[Dataset, Joints, tuple[Hand, ...]]:
    """The `table` with six more columns for the hand's position and turn, the axes of those that actions
    drive, and their models."""
    data, point = replace(table, observations=pipeline.extend_hands(table.observations)), pipeline.points[0]
    found = [(hand, 0, data.observations[:, point.columns])]
    if point.angle and (turn := turn_of(data, point.angle, hand)):
        found.append((turn, 6 - len(turn.bias), summed_turns(data, point.angle)))
    rows, axes = np.pad(table.observations, ((0, 0), (0, 6))), []
    for model, first, path in found:
        for axis, action in np.argwhere(model.gains.T):
            rows[:, (column := table.observations.shape[1] + first + axis)] = path[:, axis]
            gain, period = model.gains[action, axis], 2 * np.pi * bool(first)
            axes.append((action, column, gain, model.bias[axis], model.absolute, period, True))
    joints = Joints(*map(np.array, zip(*axes, strict=True)))
    return replace(table, observations=rows), joints, tuple(model for model, *_ in found)
