"""The tasks: what lies on the table, where it may start, and where it must go.

Lengths are metres. The arm's base is the origin, x points ahead, y to the left and z up. A pose is a position
and then a quaternion (w, x, y, z), and a heading is a turn about z, in radians.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Area = tuple[tuple[float, float], tuple[float, float]]  # the lowest and the highest (x, y)
Poses = Mapping[str, np.ndarray]

WORKSPACE: Area = ((0.14, -0.10), (0.29, 0.10))
RED, BLUE, GREEN = (0.85, 0.15, 0.12), (0.15, 0.3, 0.85), (0.2, 0.65, 0.3)
HEIGHT_TOLERANCE = 0.004


@dataclass(frozen=True)
class Item:
    """An object or a goal. Its position is its centre. Boxes and cylinders are loose, the others fixed."""

    name: str
    shape: Literal["box", "cylinder", "mat", "socket"]
    half_size: tuple[float, float, float]  # of a socket: its hole's
    colour: tuple[float, float, float]
    area: Area = WORKSPACE  # in which its centre starts
    max_heading: float = 0.0  # either way, at the start
    room: float = 0.038  # the radius that it keeps to itself, so that the open gripper fits beside it

    @property
    def loose(self) -> bool:
        """Whether it can be moved."""
        return self.shape in ("box", "cylinder")

    def pose(self, place: np.ndarray, angle: float) -> np.ndarray:
        """Its pose when it stands on the table at (x, y) `place`, with the heading `angle`."""
        return np.array([*place, self.half_size[2], math.cos(angle / 2), 0, 0, math.sin(angle / 2)])


@dataclass(frozen=True)
class Carry:
    """One step of a task: `item` must come to rest on `goal`, or in it."""

    item: Item
    goal: Item
    tolerance: float  # of the horizontal distance between their centres
    aim: float = 0.0  # how far to the left of the goal's centre a demonstrator puts it, as the arm sees it

    def height(self, poses: Poses) -> float:
        """The height of the item's centre once it is in place."""
        support = poses[self.goal.name][2] + self.goal.half_size[2] if self.goal.loose else 0.0
        return float(support + self.item.half_size[2])

    def in_place(self, poses: Poses) -> bool:
        """Whether the item is where it belongs."""
        item, goal = poses[self.item.name], poses[self.goal.name]
        near = math.dist(item[:2], goal[:2]) < self.tolerance
        return near and bool(abs(item[2] - self.height(poses)) < HEIGHT_TOLERANCE)


@dataclass(frozen=True)
class Task:
    """Carries that must all hold at once. A demonstrator makes them in this order."""

    carries: tuple[Carry, ...]

    @property
    def items(self) -> list[Item]:
        """The objects and the goals."""
        return list(dict.fromkeys(item for carry in self.carries for item in (carry.item, carry.goal)))

    def draw_poses(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """A start, drawn uniformly from those that leave each item its room."""
        while True:
            poses = {
                item.name: item.pose(rng.uniform(*item.area), rng.uniform(-1, 1) * item.max_heading)
                for item in self.items
            }
            if all(self.has_room(item, poses[item.name][:2], poses) for item in self.items):
                return poses

    def has_room(self, item: Item, place: np.ndarray, poses: Poses) -> bool:
        """Whether (x, y) `place` lies in the item's area and clear of the other items."""
        low, high = item.area
        return bool(np.all((low <= place) & (place <= high))) and all(
            math.dist(place, poses[other.name][:2]) >= item.room + other.room
            for other in self.items
            if other != item
        )


def heading(pose: np.ndarray) -> float:
    """The direction on the table of a pose's x axis."""
    w, x, y, z = pose[3:]
    return math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


_CUBE = Item("cube", "box", (0.015, 0.015, 0.015), RED, max_heading=math.pi / 4)
_MAT = Item("goal", "mat", (0.04, 0.04, 0.0005), GREEN, room=0.045)

_SORTING_MAT = replace(_MAT, half_size=(0.055, 0.055, 0.0005), room=0.06)
_RED_MAT = replace(_SORTING_MAT, name="red_goal", colour=(0.9, 0.55, 0.5), area=((0.12, 0.16), (0.17, 0.19)))
_BLUE_MAT = replace(
    _SORTING_MAT, name="blue_goal", colour=(0.5, 0.65, 0.9), area=((0.12, -0.19), (0.17, -0.16))
)

_NEAR: Area = ((0.16, -0.10), (0.24, 0.10))  # where the gripper can point straight down from high enough
_PEG = Item("peg", "box", (0.013, 0.02, 0.025), RED, _NEAR, math.pi / 3)
_SOCKET = Item("socket", "socket", (0.016, 0.023, 0.01), BLUE, _NEAR, math.pi / 3, room=0.06)

TASKS = {
    "pick-place": Task((Carry(_CUBE, _MAT, 0.025),)),
    "stack": Task((Carry(_CUBE, replace(_CUBE, name="base_cube", colour=BLUE), 0.015),)),
    "sort": Task(
        (
            Carry(replace(_CUBE, name="red_cube"), _RED_MAT, 0.045, aim=0.024),
            Carry(replace(_CUBE, name="blue_cube", colour=BLUE), _BLUE_MAT, 0.045),
            Carry(Item("red_cylinder", "cylinder", (0.015, 0.015, 0.015), RED), _RED_MAT, 0.045, aim=-0.024),
        )
    ),
    "insert": Task((Carry(_PEG, _SOCKET, 0.008),)),
}
