"""A simulated person at the leader arm. Lengths are metres, and angles radians."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_envs.arms.disturbances import SmoothNoise
from pidm_envs.arms.so101.arm import GRIP_HALF_WIDTH, RATE, Kinematics, to_radians
from pidm_envs.arms.so101.tasks import Carry, Item, Poses, Task, heading
from pidm_envs.contracts import PRIVILEGED

# An aim is the hand's (x, y, z, heading, tilt), as `Kinematics` has them, and the gripper from 0 to 100.
X, Y, Z, HEADING, TILT, GRIPPER = range(6)
SPEEDS = np.array([0.17, 0.17, 0.1, 1.5, 1.0, 90.0]) / RATE  # a step, on average over a motion
MIN_STEPS = 8  # of a motion
OPEN, SHUT = 36.0, 8.0
GRIP_DEPTH = 0.012  # below an object's top
FINGER_GAP = 0.009  # between the fixed finger and an object that it passes
HOVER = 0.04  # above the grip, before and after it
CLEARANCE = 0.045  # of a carried object's underside above the table
PRECISION = 0.0025  # within which the hand has arrived
PATIENCE = 20  # steps that it waits for that

CORRECTION = 0.12  # of the arm's visible error, in a step
MAX_CORRECTION = 0.15  # of each joint, so that it does not fight an obstacle
WOBBLE = np.array([0.005, 0.005, 0.003, 0.04, 0.04, 0.0])  # standard deviations
STEADY = 0.25  # the share of the wobble that is left in careful work
PAUSE_CHANCE, PAUSE_STEPS = 0.25, (4, 16)  # after each motion
SECOND_GRIP_CHANCE = 0.2  # for each object

Steps = Iterator[None]  # a part of the script, which yields once a step


class Demonstrator:
    """Carries the objects one by one, at its own pace. It wobbles, pauses, and sometimes grips twice.

    It watches the true arm and objects in ``info["privileged"]``, and so makes up for sag, play and offsets,
    follows an object that is moved, and fetches one that it drops. With `deterministic` it has no quirks.
    It follows its own plan, so it cannot label the states of another policy.
    """

    _aim: np.ndarray  # (6,) where the script wants the hand and the gripper now
    _wobble: np.ndarray  # (6,) added to the aim: `_noise`, smoothed and scaled by `_unsteadiness`
    _noise: SmoothNoise
    _unsteadiness: float
    _wanted: np.ndarray  # (5,) the joint angles for the wobbling aim
    _expected: np.ndarray  # (5,) where a perfect arm's joints would be by now
    _correction: np.ndarray  # (5,) added to the wanted angles, so that the true ones are as expected

    def __init__(self, task: Task, actions: gym.spaces.Box) -> None:
        self._task, self._actions, self._kinematics = task, actions, Kinematics()

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode."""
        self._rng = rng
        self._script: Steps | None = None

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> np.ndarray:
        """The next joint targets."""
        self._poses: Poses = info[PRIVILEGED]
        angles = to_radians(self._poses["joints"])[:5]
        self._hand, self._quirks = self._kinematics.forward(angles), not deterministic
        if self._script is None:
            self._begin(angles, observation["joints"])
            self._script = self._play()
        next(self._script)

        self._wobble += 0.2 * (self._quirks * self._unsteadiness * WOBBLE * self._noise.draw() - self._wobble)
        self._wanted = self._kinematics.inverse((self._aim + self._wobble)[:GRIPPER], self._wanted)
        self._expected += 0.4 * (self._wanted - self._expected)  # the servos' lag is no error
        self._correction += CORRECTION * (self._expected - angles)
        self._correction = np.clip(self._correction, -MAX_CORRECTION, MAX_CORRECTION)
        targets = np.append(np.degrees(self._wanted + self._correction), self._aim[GRIPPER])
        return np.clip(targets.astype(np.float32), self._actions.low, self._actions.high)

    def _begin(self, angles: np.ndarray, measured: np.ndarray) -> None:
        self._aim = np.append(self._hand, np.clip(measured[-1], 0, 100))
        self._wanted, self._expected = angles.copy(), angles.copy()
        self._correction = to_radians(measured)[:5] - angles
        self._noise, self._wobble, self._unsteadiness = SmoothNoise(1.0, 6, self._rng), np.zeros(6), 1.0
        self._pace = self._rng.uniform(0.85, 1.15) if self._quirks else 1.0

    def _play(self) -> Steps:
        yield from self._pause()
        while True:
            carry = next((each for each in self._task.carries if not each.in_place(self._poses)), None)
            if carry is None:
                yield
            elif (yield from self._pick(carry.item)):
                yield from self._place(carry)

    def _pick(self, item: Item) -> Generator[None, None, bool]:
        """Grip and lift an object, and return whether it came along."""
        outwards = _bearing(self._poses[item.name])
        turn = _nearest_turn(item, heading(self._poses[item.name]), outwards)
        at = partial(self._at_object, item, turn)
        yield from self._move(partial(at, HOVER, OPEN))
        yield from self._arrive(partial(at, HOVER, OPEN), 2 * PRECISION)
        if self._chance(SECOND_GRIP_CHANCE):
            height = self._rng.choice([0.0, 0.028])  # a grip that it does not trust, or one on thin air
            yield from self._close_on(at, height)
            yield from self._move(partial(at, height, OPEN), STEADY)
        yield from self._close_on(at, 0.0)
        lifted = self._aim.copy()
        lifted[Z] += CLEARANCE
        yield from self._move(lambda: lifted)
        return self._holds(item)

    def _close_on(self, at: Callable[[float, float], np.ndarray], height: float) -> Steps:
        yield from self._move(partial(at, height, OPEN), STEADY)
        yield from self._arrive(partial(at, height, OPEN))
        shut = at(height, SHUT)
        yield from self._move(lambda: shut, STEADY)
        yield from [None] * 3

    def _place(self, carry: Carry) -> Steps:
        """Bring the held object over its goal, set it down, and let go."""
        item, goal = self._poses[carry.item.name], self._poses[carry.goal.name]
        final_heading = heading(item) + _bearing(goal) - self._hand[HEADING]  # the gripper opens outwards
        if carry.goal.shape != "mat":
            final_heading = heading(goal) + _nearest_turn(carry.item, heading(goal), final_heading)
        at = partial(self._at_goal, carry, final_heading)
        above = partial(at, CLEARANCE + carry.item.half_size[2])
        yield from self._move(above)
        if self._holds(carry.item):
            self._unsteadiness = STEADY
            yield from self._arrive(above)
            down = above()
            down[Z] = at(carry.height(self._poses) + 0.001)[Z]
            yield from self._move(lambda: down, STEADY)
        away = self._aim.copy()
        away[:Z] -= FINGER_GAP * _direction(away[HEADING])
        away[GRIPPER] = OPEN
        yield from self._move(lambda: away, STEADY)
        away[Z] += HOVER
        yield from self._move(lambda: away, STEADY)

    def _at_object(self, item: Item, turn: float, height: float, gripper: float) -> np.ndarray:
        """The aim `height` above the grip. An open hand keeps its fixed finger clear of the object."""
        pose = self._poses[item.name]
        angle = _bearing(pose) if item.shape == "cylinder" else heading(pose) + turn
        back = item.half_size[0] - GRIP_HALF_WIDTH + FINGER_GAP * (gripper == OPEN)
        z = pose[Z] + item.half_size[2] - GRIP_DEPTH + height
        return np.array([*(pose[:Z] - back * _direction(angle)), z, angle, 0.0, gripper])

    def _at_goal(self, carry: Carry, final_heading: float, z: float) -> np.ndarray:
        """The aim that brings the held object over its goal, with its centre at the height `z`."""
        item, goal = self._poses[carry.item.name], self._poses[carry.goal.name]
        place = goal[:Z] + carry.aim * _direction(_bearing(goal) + math.pi / 2)
        turn = math.remainder(final_heading - heading(item), math.tau)
        offset = self._hand[:HEADING] - item[:HEADING]
        place += math.hypot(*offset[:Z]) * _direction(_bearing(offset) + turn)
        return np.array([*place, z + offset[Z], self._hand[HEADING] + turn, 0.0, SHUT])

    def _move(self, target: Callable[[], np.ndarray], unsteadiness: float = 1.0) -> Steps:
        """Glide to a target, which may move meanwhile, with the least jerk."""
        start, self._unsteadiness = self._aim, unsteadiness
        steps = max(MIN_STEPS, round(float(np.linalg.norm((target() - start) / SPEEDS)) / self._pace))
        end = target()
        for t in np.arange(1, steps + 1) / steps:
            end = _approach(end, target())
            self._aim = start + (end - start) * t**3 * (10 - 15 * t + 6 * t**2)
            yield
        yield from self._pause()

    def _arrive(self, target: Callable[[], np.ndarray], precision: float = PRECISION) -> Steps:
        """Wait until the hand is at a target."""
        for _ in range(PATIENCE):
            if math.dist(self._hand[:HEADING], target()[:HEADING]) < precision:
                return
            self._aim = _approach(self._aim, target())
            yield

    def _pause(self) -> Steps:
        if self._chance(PAUSE_CHANCE):
            yield from [None] * self._rng.integers(*PAUSE_STEPS)

    def _chance(self, probability: float) -> bool:
        return self._quirks and self._rng.random() < probability

    def _holds(self, item: Item) -> bool:
        return math.dist(self._poses[item.name][:HEADING], self._hand[:HEADING]) < item.half_size[2] + 0.005


def _approach(aim: np.ndarray, target: np.ndarray) -> np.ndarray:
    """One step from `aim` towards `target`, at no more than the usual speed."""
    return aim + np.clip(0.3 * (target - aim), -SPEEDS, SPEEDS)


def _nearest_turn(item: Item, angle: float, wanted: float) -> float:
    """The turn that leaves an object's shape unchanged, and brings `angle` nearest to `wanted`."""
    period = math.pi / 2 if item.half_size[0] == item.half_size[1] else math.pi
    return period * round((wanted - angle) / period)


def _bearing(point: np.ndarray) -> float:
    return math.atan2(point[Y], point[X])


def _direction(angle: float) -> np.ndarray:
    return np.array([math.cos(angle), math.sin(angle)])
