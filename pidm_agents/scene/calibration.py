"""Fitting a robot to a log: the columns and units in which one of its hands meets an object."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from pidm_agents.scene.chain import Model, transform
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.joint_units import check_plain, possible_units
from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.robot import PER_METRE, Robot
from pidm_agents.scene.syntax import Columns, Point
from pidm_agents.scene.things import Track

# Shares of an arm's length:
MET = 0.15  # the furthest that the point between the fingers is from a thing that it meets
TOOL = 0.4  # the furthest that this point is from a hand's frame
ON_AXIS = 0.04  # a thing that a hand goes to shows its grip if it is this near to the last joint's axis
ASIDE = 0.12  # the same for a held object, which may be gripped off its centre
UNMOVED = 0.05  # added to the misfit of a thing that is not moved, since passing one proves less
CLEARLY = 0.6  # of the misfit of a likelier reading: another must do this well to be taken
HELD = 0.3  # of its own motion: the most that a held object moves in the hand
ALIKE = 0.15  # of its spread: the most that an observed hand may be from the model's


class Meeting(NamedTuple):
    """How the hands and a thing go together, in shares of an arm's length."""

    misfit: float
    gap: float
    name: str


class Reading:
    """A `robot` with its columns and units, and where that puts its hands in the (N, width) `rows`."""

    def __init__(self, robot: Robot, rows: np.ndarray) -> None:
        self.robot, self.rows, self.model = robot, rows, cast(Model, robot.model)
        self.scale, self.length = PER_METRE[robot.length_unit], max(arm.length for arm in self.model.arms)
        self.knows_grip = robot.grip != "auto" or all(arm.at_fingers for arm in self.model.arms)
        self.settled = replace(robot, grip=((0, 0, 0),)) if robot.grip == "auto" else robot

    @cached_property
    def frames(self) -> np.ndarray:
        """(N, H, 3, 4)."""
        values = torch.tensor(self.rows[:, cast(Columns, self.robot.joints)], dtype=torch.float32)
        return Kinematics(self.settled).frames(values).double().numpy()

    def seen(self, track: Track) -> np.ndarray:
        """(N, H, 3) metres: a thing in the frame of each hand."""
        offsets = (track.path[:, None] - self.frames[..., 3]) / self.scale
        return np.einsum("nhij,nhi->nhj", self.frames[..., :3], offsets)

    def meeting(self, things: Mapping[str, Track]) -> Meeting:
        """With the thing that it explains best."""
        return min((self._meeting(*each) for each in things.items()), default=Meeting(np.inf, np.inf, ""))

    def _meeting(self, name: str, track: Track) -> Meeting:
        seen = self.seen(track) / self.length
        if not track.moving.any():
            return Meeting((gap := float(lengths(seen).min())) / 4 + UNMOVED, gap, name)
        seen = seen[track.moving]
        hands = lengths(seen).argmin(axis=1)
        held = [seen[hands == hand, hand] for hand in np.unique(hands)]
        slip = np.median(np.concatenate([lengths(own - np.median(own, axis=0)) for own in held]))
        gap = float(np.quantile(lengths(seen).min(axis=1), 0.25))
        return Meeting(gap / 4 + slip, gap, name)

    def aligned(self, hand: Track) -> tuple[float, Robot]:
        """The least gap to an observed `hand`, over its spread, and the robot as placed for that."""
        turns, places = self.frames[:, 0, :, :3] * self.scale, self.frames[:, 0, :, 3]
        seen, turning = hand.path - hand.path.mean(axis=0), (turns - turns.mean(axis=0)).reshape(-1, 3)
        size, grip = lengths(seen).mean() + 1e-300, np.zeros(3)
        prior = np.eye(3) * 0.01 * size * len(seen) ** 0.5  # a straight path leaves the base unturned
        for _ in range(5):  # the base's turn and the observed point on the hand, each given the other
            own = places + turns @ grip
            turn = Rotation.align_vectors(
                np.vstack([seen, prior]), np.vstack([own - own.mean(axis=0), prior])
            )[0]
            left = turn.inv().apply(seen) - places + places.mean(axis=0)
            ridge = np.eye(3) * 1e-3 * len(seen) * self.scale**2
            grip = np.linalg.solve(turning.T @ turning + ridge, turning.T @ left.ravel()) * (
                not self.knows_grip
            )
        own, before = turn.apply(places + turns @ grip), transform(self.robot.base)
        place = turn.apply(before[:3, 3]) + (hand.path - own).mean(axis=0)
        base = np.r_[place, np.roll((turn * Rotation.from_matrix(before[:3, :3])).as_quat(), 1)]
        found: dict[str, Any] = {"base": base.round(5)} | ({} if self.knows_grip else {"grip": grip.round(5)})
        miss = float(lengths(own - own.mean(axis=0) - seen).mean() / size)
        return miss, replace(self.settled, hand_observed=True, **found)

    def with_grip(self, things: Mapping[str, Track]) -> "Reading":
        """With each hand's grip where a carried object sits, or else where the hand goes to a thing."""
        if self.knows_grip:
            return self
        grips = [self._grip(hand, list(things.values())) for hand in range(len(self.model.arms))]
        if not (found := [grip for grip in grips if grip is not None]):
            return self
        own = [tuple(np.round(found[0] if grip is None else grip, 5)) for grip in grips]  # arms are alike
        return Reading(replace(self.robot, grip=tuple(own)), self.rows)

    def _grip(self, hand: int, tracks: Sequence[Track]) -> np.ndarray | None:
        arm = self.model.arms[hand]
        to_hand = np.linalg.inv(transform(arm.pose))
        axis, anchor = to_hand[:3, :3] @ arm.joints[-1].axis, (to_hand @ [*arm.joints[-1].anchor, 1])[:3]
        carried, passed = [], []
        for track in tracks:
            seen = self.seen(track)[:, hand]
            steady = track.strides(seen) < HELD * track.strides(track.path) / self.scale
            near = lengths(seen) < TOOL * self.length
            carried.append(seen[track.moving & steady & near])
            passed.append(seen[near & (lengths(seen) <= lengths(seen).min() + 0.01 * self.length)])
        held = max(carried, key=len, default=np.empty((0, 3)))
        for places in [held] if len(held) > 2 else [own for own in passed if len(own)]:
            place = np.median(places, axis=0)
            on_axis = anchor + axis * (axis @ (place - anchor))
            if lengths(place - on_axis) < (ASIDE if places is held else ON_AXIS) * self.length:
                return on_axis
        return None


def readings(robot: Robot, orders: Sequence[Columns], rows: np.ndarray) -> list[list[Robot]]:
    """For each of the `orders` of columns that keeps to the limits, `robot` in each possible unit."""
    found, errors = [], []
    for order in orders:
        try:
            found.append(possible_units(replace(robot, joints=order), rows[:, order]))
        except ValueError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def by_objects(
    options: list[list[Robot]], rows: np.ndarray, things: Mapping[str, Track], sure: bool
) -> Robot:
    """The best of the `readings`. Unless `things` are `sure` to be objects, no hand need meet any."""
    moved = {name: track for name, track in things.items() if track.moving.any()}
    every = [Reading(robot, rows) for units in options for each in units for robot in _length_units(each)]
    telling = moved if moved and sure else things
    best = every[0]
    for reading in every[1:]:
        best = reading if reading.meeting(telling).misfit < CLEARLY * best.meeting(telling).misfit else best
    best = best.with_grip(things)
    _, gap, name = best.meeting(telling)
    if gap <= (MET if best.knows_grip else TOOL / 2):
        return best.settled
    if sure:
        raise ValueError(
            f"no hand of {best.model.name} meets an object: it stays {gap * best.length:.2g} m from {name}. "
            "Say where its base stands among the objects with Robot(base=...), and check its joints and "
            "their units; if there are no objects, pass points=[]"
        )
    check_plain(options[0], rows[:, cast(Columns, options[0][0].joints)])
    return every[0].settled


def by_hand(
    options: list[list[Robot]], rows: np.ndarray, hands: Mapping[Point, Track]
) -> tuple[Robot, Point] | None:
    """The best of the `readings` whose hand goes as one of the observed `hands` does, and that one."""
    every = [Reading(robot, rows) for units in options for each in units for robot in _length_units(each)]
    fits = [
        (*reading.with_grip({"": track}).aligned(track), point)
        for reading in every
        for point, track in hands.items()
    ]
    miss, robot, point = min(fits, key=lambda fit: fit[0], default=(np.inf, None, None))
    return (robot, point) if robot and point and miss < ALIKE else None


def _length_units(robot: Robot) -> list[Robot]:
    names = PER_METRE if robot.length_unit == "auto" else [robot.length_unit]
    return [replace(robot, length_unit=name, hand_observed=False) for name in names]  # type: ignore[arg-type]
