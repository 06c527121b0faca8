"""The base of demonstrators that move hands from pose to pose with a person's flaws. Lengths are metres."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pidm_envs.contracts import PRIVILEGED

UP = np.array([0.0, 0.0, 1.0])
PACE = (0.85, 1.2)  # the range of the factor on each move's duration
WOBBLE = 0.04  # the standard deviation of a move's sideways bulge, as a share of its length
PAUSE_CHANCE, PAUSE_SECONDS = 0.25, (0.1, 0.5)  # before each move
REGRIP_CHANCE = 0.25
DROPPED = 0.09  # the distance from a hand beyond which an object is no longer in it

Actions = Iterator[np.ndarray]


@dataclass(frozen=True)
class Pose:
    """A place and an orientation in the world."""

    position: np.ndarray
    rotation: Rotation

    @classmethod
    def from_row(cls, row: np.ndarray) -> "Pose":
        """Read (x, y, z) and a quaternion (w, x, y, z)."""
        return cls(np.array(row[:3], float), Rotation.from_quat(row[[4, 5, 6, 3]]))

    @property
    def heading(self) -> float:
        """The direction of its x axis as seen from above, in radians."""
        x, y, _ = self.rotation.apply([1, 0, 0])
        return float(np.arctan2(y, x))

    def shifted(self, offset: np.ndarray) -> "Pose":
        """This pose, moved by `offset` along the world's axes."""
        return replace(self, position=self.position + offset)


def turn(axis: str, angle: float) -> Rotation:
    """The rotation by `angle` radians about ``"x"``, ``"y"`` or ``"z"``."""
    return Rotation.from_rotvec(angle * np.eye(3)["xyz".index(axis)])


def nearest_angle(angle: float, period: float) -> float:
    """`angle` plus the multiple of `period` that brings it closest to zero."""
    return (angle + period / 2) % period - period / 2


class HandScript:
    """Plays `_script`, a generator of actions, and then holds still. It reads ``info["privileged"]``.

    It varies its pace, wobbles, pauses and sometimes grips twice, unless it is asked to be deterministic.
    It remembers how far it has come, so it cannot label the states of another policy.
    """

    rate: int  # steps a second
    grip_seconds: float  # for the fingers to open or close
    targets: dict[str, Pose]  # where each hand is told to be
    openings: dict[str, float]  # what each hand's fingers are told: 0 is closed and 1 is open

    def __init__(self) -> None:
        self.reset(np.random.default_rng(0))

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode."""
        self._rng = rng
        self._actions: Actions | None = None

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> np.ndarray:
        """The script's next action."""
        self.scene, self._flawless = info[PRIVILEGED], deterministic
        if self._actions is None:
            self._actions = self._script()
        action = next(self._actions, None)
        return self._command() if action is None else action

    def _script(self) -> Actions:
        """Set `targets` and `openings` from the first scene, and do the task."""
        raise NotImplementedError

    def _command(self) -> np.ndarray:
        """The action that takes the hands to `targets` and `openings`."""
        raise NotImplementedError

    def pose(self, name: str) -> Pose:
        """Where an object is now."""
        return Pose.from_row(self.scene[name])

    def carrying(self, hand: str, name: str, goal: Pose) -> Pose:
        """The target for a resting `hand` that brings its object to `goal`. An empty hand stays put."""
        held, target = self.pose(name), self.targets[hand]
        if np.linalg.norm(held.position - target.position) > DROPPED:
            return target
        change = goal.rotation * held.rotation.inv()
        return Pose(goal.position + change.apply(target.position - held.position), change * target.rotation)

    def rest(self, seconds: float) -> Actions:
        """Hold the targets."""
        for _ in range(round(seconds * self.rate)):
            yield self._command()

    def move(self, seconds: float, **goals: Pose) -> Actions:
        """Move the named hands to their goals together, starting and stopping smoothly."""
        if self._happens(PAUSE_CHANCE):
            yield from self.rest(self._rng.uniform(*PAUSE_SECONDS))
        steps = round(seconds * self.rate * (1 if self._flawless else self._rng.uniform(*PACE)))
        starts = dict(self.targets)
        bulges = {hand: self._rng.normal(0, 0 if self._flawless else WOBBLE, (2, 3)) for hand in goals}
        for time in np.linspace(0, 1, steps + 1)[1:]:
            share = time**2 * (3 - 2 * time)
            for hand, goal in goals.items():
                start = starts[hand]
                path = goal.position - start.position
                wobble = np.linalg.norm(path) * np.sin(np.pi * share * np.array([1, 2])) @ bulges[hand]
                turned = Rotation.from_rotvec(share * (goal.rotation * start.rotation.inv()).as_rotvec())
                self.targets[hand] = Pose(start.position + share * path + wobble, turned * start.rotation)
            yield self._command()

    def set_fingers(self, opening: float, *hands: str) -> Actions:
        """Open or close the fingers, and wait for them."""
        self.openings |= dict.fromkeys(hands, opening)
        yield from self.rest(self.grip_seconds)

    def grip(self, *hands: str) -> Actions:
        """Close the fingers. Now and then, open them again and grip a second time."""
        yield from self.set_fingers(0.0, *hands)
        if self._happens(REGRIP_CHANCE):
            yield from self.set_fingers(1.0, *hands)
            yield from self.set_fingers(0.0, *hands)

    def _happens(self, chance: float) -> bool:
        return not self._flawless and self._rng.random() < chance
