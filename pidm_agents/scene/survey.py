"""Putting a scene together: its hands, observed or from a robot's joints, and then its objects."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, cast

import numpy as np

from pidm_agents.base.messages import counted
from pidm_agents.data.dataset import Dataset
from pidm_agents.scene.calibration import MET, Reading, by_hand, by_objects, readings
from pidm_agents.scene.chain import Model
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.discovery import objects_and_goals
from pidm_agents.scene.hand import MAX_ACTIONS, hand_of
from pidm_agents.scene.joint_columns import joint_orders, with_chain
from pidm_agents.scene.joints import ARM, Joints
from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.robot import Robot
from pidm_agents.scene.syntax import MAX_POINTS, Columns, Layout, Point
from pidm_agents.scene.things import Things, Track, first_episodes, with_order
from pidm_agents.scene.zeros import with_zeros

TURNING = 6  # actions: with fewer, a hand cannot turn every way
NEARBY = 2.0  # times the size of the hands' path: the furthest from it that a bare position is a thing's
OBJECTS = slice(1, None)  # of points that start with a hand


class Scene(NamedTuple):
    """`points` are in the observation. They start with the hand, unless that comes from the `robot`."""

    points: tuple[Point, ...]
    joints: Joints
    robot: Robot | None = None


@dataclass(frozen=True, eq=False)
class Survey:
    """A log, and the `points` that the user has `declared` or that were found by their motion alone.

    Nothing is looked for in the columns that `layout` takes for ids.
    """

    dataset: Dataset
    layout: Layout
    find_joints: Callable[[Collection[int]], Joints]  # among all columns but those given
    joints: Joints  # among all
    points: tuple[Point, ...]
    declared: bool
    action_names: Sequence[str]
    origin: np.ndarray  # (width,) what was subtracted from the observations

    @cached_property
    def episodes(self) -> list[np.ndarray]:
        """The first few."""
        return first_episodes(self.dataset)

    @cached_property
    def things(self) -> Things:
        """Before any column is known to be a joint."""
        return Things(self.episodes, self.layout)

    def without_robot(self) -> Scene:
        """With an observed hand that turns, the scene has orientations, and objects that are not moved."""
        turns = TURNING <= self.dataset.actions.shape[1] <= MAX_ACTIONS and self.things.poses
        if turns and not self.declared and (hands := self._hands()):
            hand = min(hands, key=lambda point: hands[point].departure)
            arm = {*self.joints.columns[self.joints.is_target].tolist()} - hand.used
            if hand.angle and len(arm) < ARM and len(points := self._around(hand, ())) > 1:
                return Scene(
                    with_order(points, [hand], self.episodes, self.layout.labels, OBJECTS), self.joints
                )
        return Scene(self.points, self.joints)

    def with_robot(self, robot: Robot) -> Scene:
        """Raises `ValueError` with the cause, if the log is not of this robot."""
        model, rows = cast(Model, robot.model), np.vstack(self.episodes) + self.origin
        if self.declared and any(len(point.columns) != 3 for point in self.points):
            raise ValueError("a robot's hand moves in space, so its points need three columns each")
        posed = {column for pose in self.things.poses for column in pose.used}
        joints = self.find_joints(posed) if posed & {*self.joints.columns.tolist()} else self.joints
        width = self.dataset.actions.shape[1]
        known = joint_orders(robot, self.layout, joints, self.action_names, width, posed)
        # Where the actions drive no arm, the joints may be any neighbouring columns that lead to an object.
        orders = known or (self.things.runs(len(model.joints)) if joints.is_target.sum() < ARM else [])
        unmatched = ValueError(
            f"{model.name} has the joints {[joint.name for joint in model.joints]}, but no columns have "
            f"those names, the actions drive {counted(len(joints), 'column')}, and no part of the "
            "observation has that many; list them with Robot(joints=...)"
        )
        if not orders:
            raise unmatched
        driven = {it: with_chain(model, it, joints, self.dataset, self.action_names) for it in orders}
        options = readings(robot, [order for order in orders if driven[order]] or orders, rows)
        likeliest = cast(Columns, options[0][0].joints)
        if not driven[likeliest] and len(model.arms) == 1 and (fit := by_hand(options, rows, self._hands())):
            return self._observed(*fit)
        joints = driven[likeliest] or Joints(*(part[:0] for part in astuple(joints)))
        objects, sure = self._candidates(likeliest, joints)
        if not (known or sure):
            raise unmatched
        robot = by_objects(options, rows, {self.layout.name_of(it): self._track(it) for it in objects}, sure)
        robot = with_zeros(robot, rows, [*map(self._track, objects)] * sure)
        joints = driven[cast(Columns, robot.joints)] or joints
        if not self.declared:
            return Scene(self._objects(robot, joints), joints, robot)
        has_hand = self.points and self._is_hand(self.points[0], Reading(robot, rows))
        return Scene(self.points[bool(has_hand) :], joints, robot)

    def driven_arm(self, scene: Scene) -> Columns:
        """The columns of an arm's joints that the actions drive. A hand's axes and a pose's are none."""
        if len(scene.joints) < ARM or (scene.robot and scene.robot.hand_observed):
            return ()
        others = set[int]().union(*(point.used for point in (*scene.points, *self.things.poses)))
        arm = tuple(column for column in scene.joints.columns.tolist() if column not in others)
        # Without a model, only targets tell joints from a hand's axes, turns and gripper.
        is_arm = scene.robot or not scene.points or scene.joints.is_target.sum() >= ARM
        return arm if is_arm and len(arm) >= ARM else ()

    def unfollowed(self, scene: Scene) -> tuple[Point, ...]:
        """What looks like objects beside a `driven_arm`, and is not among the `scene`'s points."""
        if not (arm := self.driven_arm(scene)):
            return ()
        taken = {*arm}.union(*(point.used for point in scene.points))
        return tuple(self._plain_objects(Things(self.episodes, self.layout, taken), arm))

    def _track(self, point: Point) -> Track:
        return Track(self.episodes, point.columns)

    def _resting(self, points: Sequence[Point], arm: Columns) -> list[Point]:
        """Those that rest while the columns of the `arm` set out."""
        leading = Track(self.episodes, arm)
        return [point for point in points if self._track(point).rests_at_first(leading)]

    def _hands(self) -> dict[Point, Track]:
        """The points that the actions may move directly."""
        points = (
            self.points[:1]
            if self.declared
            else _apart([*self.things.poses, *self.points[:1], *self.things.positions])
        )
        return {
            it: self._track(it) for it in points if len(it.columns) == 3 and hand_of(self.dataset, it.columns)
        }

    def _around(self, hand: Point, arm: Columns) -> list[Point]:
        """An observed `hand`, and the things that rest at first or were found to be moved by it."""
        things = Things(self.episodes, self.layout, {*hand.used, *arm})
        poses, positions = (self._resting(own, hand.columns) for own in (things.poses, things.positions))
        found = self.points[1:] if self.points and self.points[0].columns == hand.columns else ()
        moved = [point for point in found if point.used.isdisjoint(arm)]
        points = _apart(
            [hand, *poses, *moved, *(it for it in positions if self._is_nearby(it, self._track(hand).path))]
        )
        return points if hand.angle else [Point(point.columns) for point in points]

    def _observed(self, robot: Robot, hand: Point) -> Scene:
        """The scene of a `robot` whose `hand` is in the observation."""
        if self.declared:
            return Scene(self.points, self.joints, robot)
        kinematics = Kinematics(robot, self.origin)
        episodes = [kinematics.extended(episode).astype(float) for episode in self.episodes]
        points, own = self._around(hand, kinematics.columns), kinematics.points(self.layout.width)
        return Scene(with_order(points, own, episodes, self.layout.labels, OBJECTS), self.joints, robot)

    def _is_nearby(self, point: Point, hands: np.ndarray) -> bool:
        """Whether a bare position starts about where the (N, 3) `hands` work."""
        start = self._track(point).path[0]
        return bool(
            start[:2].any() and lengths(hands - start).min() < NEARBY * lengths(np.ptp(hands, axis=0))
        )

    def _plain_objects(self, things: Things, arm: Columns) -> list[Point]:
        """Poses, named positions, and unnamed ones beside one that is moved."""
        objects = self._resting([*things.poses, *things.positions], arm)
        for block in things.triples():
            resting = self._resting(block, arm)
            objects += resting if any(self._track(point).moving.any() for point in resting) else []
        return objects

    def _candidates(self, arm: Columns, joints: Joints) -> tuple[list[Point], bool]:
        """What a hand may meet, and whether these are sure to be objects."""
        if self.declared:
            objects = self._resting(self.points, arm)
            return objects or list(self.points), bool(objects)
        things = Things(self.episodes, self.layout, {*arm, *joints.columns.tolist()})
        if objects := self._resting([*things.poses, *things.positions], arm):
            return objects, True
        unnamed = self._resting([Point(run) for run in things.runs(3)], arm)
        plain = [it for it in self._plain_objects(things, arm) if self._track(it).moving.any()]
        return [*unnamed, *things.poses, *things.positions], bool(plain)

    def _is_hand(self, point: Point, reading: Reading) -> bool:
        """Whether `point` goes with a hand from first to last."""
        seen, travel = reading.seen(self._track(point)), lengths(np.ptp(reading.frames[..., 3], axis=0))
        drift = np.quantile(lengths(seen - np.median(seen, axis=0)), 0.98, axis=0)
        return bool((drift < MET * travel / reading.scale).any())

    def _objects(self, robot: Robot, joints: Joints) -> tuple[Point, ...]:
        """The poses and positions that rest at first, and any other columns that a hand moves or goes to."""
        kinematics = Kinematics(robot, self.origin)
        arm, hands = kinematics.columns, kinematics.points(self.layout.width)
        episodes = [kinematics.extended(episode).astype(float) for episode in self.episodes]
        paths = np.vstack([episode[:, hand.columns] for episode in episodes for hand in hands])
        reading = Reading(robot, np.vstack(self.episodes) + self.origin)
        things = Things(self.episodes, self.layout, {*arm, *joints.columns.tolist()})

        runs = [it.columns for it in self._resting([Point(run) for run in things.runs(3)], arm)]
        met = [Point(run) for hand in hands for run in objects_and_goals(episodes, hand.columns, runs)]
        blocks = [block for block in things.triples() if {*block} & {*met}]  # the others there are things too
        beside = [point for point in [*things.positions, *chain(*blocks)] if self._is_nearby(point, paths)]
        found = _apart(self._resting([*things.poses, *beside, *met], arm))
        objects = sorted((it for it in found if not self._is_hand(it, reading)), key=lambda it: it.columns)
        return with_order(
            objects[: MAX_POINTS - len(hands)], hands, episodes, self.layout.labels, slice(None)
        )


def _apart(points: Sequence[Point]) -> list[Point]:
    """Those that share no column with an earlier one."""
    kept = list[Point]()
    for point in points:
        kept += [point] if all(point.used.isdisjoint(other.used) for other in kept) else []
    return kept[:MAX_POINTS]
