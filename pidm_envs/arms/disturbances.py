"""What can go wrong during an episode: noise on the actions, and an object that someone moves."""

import copy
import math
from typing import Any

import numpy as np

CORRELATION = 0.9  # of the noise, from one step to the next
DIRECTIONS = 12  # that are tried for a moved object
SETTLING = 0.25  # seconds that a moved object is simulated for
AT_REST = 0.005  # metres by which it may then differ from an object that was not moved


class SmoothNoise:
    """A first-order autoregressive process with the standard deviation `std` from its first step on."""

    def __init__(self, std: float, width: int, rng: np.random.Generator) -> None:
        self._std, self._rng = std, rng
        self._value = rng.normal(0, std, width)

    def draw(self) -> np.ndarray:
        """The next step's noise."""
        fresh = self._rng.normal(0, self._std, len(self._value))
        self._value = CORRELATION * self._value + math.sqrt(1 - CORRELATION**2) * fresh
        return self._value


def loose_object(model: Any) -> int | None:
    """Where a MuJoCo model's first free joint starts in ``qpos``, if it has one."""
    import mujoco

    free = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)
    return int(model.jnt_qposadr[free[0]]) if len(free) else None


def move_object(model: Any, data: Any, address: int, distance: float, rng: np.random.Generator) -> bool:
    """Move the object at ``qpos[address]`` horizontally by `distance`, and say whether there was room.

    Directions are tried in random order on a copy of the simulation. The first is taken in which the object
    comes to rest as it would have in its old place, so it lands in no wall and falls into no hole.
    """
    import mujoco

    def settled(shift: np.ndarray) -> np.ndarray:
        trial = copy.copy(data)
        trial.qpos[address : address + 3] += shift
        mujoco.mj_step(model, trial, nstep=round(SETTLING / model.opt.timestep))
        return np.array(trial.qpos[address : address + 3] - shift)

    unmoved = settled(np.zeros(3))
    for angle in (rng.random() + rng.permutation(DIRECTIONS)) * math.tau / DIRECTIONS:
        shift = distance * np.array([math.cos(angle), math.sin(angle), 0.0])
        if np.linalg.norm(settled(shift) - unmoved) < AT_REST:
            data.qpos[address : address + 3] += shift
            mujoco.mj_forward(model, data)
            return True
    return False
