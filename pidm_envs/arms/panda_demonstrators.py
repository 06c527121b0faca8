"""Simulated demonstrators for the Panda arm. None has a memory. Lengths are metres."""

from collections.abc import Mapping
from typing import Any

import numpy as np

STRIDE = 0.05  # metres of motion for an action of 1
UP = np.array([0.0, 0.0, 1.0])
BRAKING = 2.5  # of a sliding cube, in metres a second squared
OPEN, CLOSE = 1.0, -1.0


class Reacher:
    """Goes straight to the goal."""

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode. This demonstrator has no state."""

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> np.ndarray:
        """The action for panda-gym's Dict observation."""
        state, cube, goal = (observation[key] for key in ("observation", "achieved_goal", "desired_goal"))
        return np.array(self._choose(state, cube, goal), np.float32)

    def _choose(self, state: np.ndarray, cube: np.ndarray, goal: np.ndarray) -> np.ndarray:
        return _towards(goal - state[:3], speed=0.5)


class Pusher(Reacher):
    """Passes over the cube, comes down behind it, and pushes, steering as the cube slips."""

    def _choose(self, state: np.ndarray, cube: np.ndarray, goal: np.ndarray) -> np.ndarray:
        hand, to_goal = state[:3], (goal - cube) * (1 - UP)
        distance, speed = float(np.linalg.norm(to_goal)), float(np.linalg.norm(state[12:14]))
        if distance < 0.03 + speed**2 / (2 * BRAKING):
            return np.zeros(3)
        ahead, offset = to_goal / distance, (hand - cube) * (1 - UP)
        behind = -offset @ ahead
        aside = offset + behind * ahead
        if behind > 0.015 and np.linalg.norm(aside) < 0.7 * behind and hand[2] < 0.04:
            return _towards(min(0.03, 0.25 * distance) * ahead - aside + (0.015 - hand[2]) * UP)
        start = (cube - 0.055 * ahead) * (1 - UP)
        if np.linalg.norm((start - hand)[:2]) < 0.02 or behind > 0.04:
            return _towards(start + 0.015 * UP - hand, speed=0.7)
        if hand[2] < 0.055:
            return _towards(0.04 * UP)
        return _towards((start + 0.1 * UP - hand) * (1 - 0.5 * UP))


class Picker(Reacher):
    """Comes down on the cube with open fingers, grips it, and carries it to the goal."""

    def _choose(self, state: np.ndarray, cube: np.ndarray, goal: np.ndarray) -> np.ndarray:
        gap, fingers = cube - state[:3], state[6]
        if np.linalg.norm(gap) < 0.02 and 0.03 < fingers < 0.045:
            return np.append(_towards(goal - cube, speed=0.6), CLOSE)
        if np.linalg.norm(gap) < 0.01 and fingers > 0.03:
            return np.append(_towards(gap), CLOSE)
        return np.append(_towards(gap + 0.07 * UP if np.linalg.norm(gap[:2]) > 0.015 else gap), OPEN)


def _towards(motion: np.ndarray, speed: float = 1.0) -> np.ndarray:
    """The action for `motion`, shortened to `speed` without a change of direction."""
    action = motion / STRIDE
    return action * (speed / max(float(np.abs(action).max()), speed))
