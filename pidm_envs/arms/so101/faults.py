"""The faults of a cheap arm and its sensors. Joints are in LeRobot's units."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from pidm_envs.arms.so101.arm import RADIANS_PER_UNIT

Value = TypeVar("Value")


@dataclass(frozen=True)
class Faults:
    """How large each fault is. Noises are standard deviations, and the defaults are a perfect arm's."""

    max_offset: float = 0.0  # degrees between a servo's zero and the model's
    play: float = 0.0  # degrees either way, between a servo and its link
    joint_noise: float = 0.0  # degrees
    position_noise: float = 0.0  # metres, along each axis
    rotation_noise: float = 0.0  # degrees, about each axis
    action_delay: int = 0  # steps
    sight_delay: int = 0  # steps, of poses and pictures

    def offsets(self, seed: int) -> np.ndarray:
        """By how much each of one arm's six joints lies beyond what its servo reports."""
        degrees = np.random.default_rng(seed).uniform(-self.max_offset, self.max_offset, 6)
        return np.radians(degrees) / RADIANS_PER_UNIT

    def measure_joints(self, joints: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The six joints with noise."""
        return joints + np.radians(rng.normal(0, self.joint_noise, 6)) / RADIANS_PER_UNIT

    def measure_pose(self, pose: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A position and quaternion with noise."""
        import mujoco

        position, quaternion = pose[:3] + rng.normal(0, self.position_noise, 3), pose[3:].copy()
        mujoco.mju_quatIntegrate(quaternion, rng.normal(0, math.radians(self.rotation_noise), 3), 1)
        return np.append(position, quaternion)


ROUGH = Faults(
    max_offset=3.0,
    play=0.5,
    joint_noise=0.1,
    position_noise=0.001,
    rotation_noise=1.0,
    action_delay=1,
    sight_delay=2,
)


class Delay(Generic[Value]):
    """Passes values on `steps` calls late. Until then it repeats the first."""

    def __init__(self, steps: int) -> None:
        self._queue: deque[Value] = deque(maxlen=steps + 1)

    def __call__(self, value: Value) -> Value:
        self._queue.append(value)
        return self._queue[0]
