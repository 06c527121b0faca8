"""The navigation environment."""

from math import isfinite
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_envs.contracts import PRIVILEGED, SCORE
from pidm_envs.navigation.arena import BODY, DEAD_ZONE
from pidm_envs.navigation.base import NavigationBase, read_numbers
from pidm_envs.navigation.drawing import draw_frame
from pidm_envs.navigation.streams import DISTRACTOR_STREAM, PLACEMENT_STREAM, side_stream


class NavigationEnv(NavigationBase, gym.Env):
    """A square agent steers with a noisy stick and must touch the goals of `layout` in order.

    `size` is the side of the room in pixels, and `options` are the fields of `Options`. Each step draws
    two normal values from `np_random` and nothing else draws from it, so recordings can be replayed.
    """

    _x: float
    _y: float
    _goals: list[list[float]]
    _reached: int
    _state: np.ndarray
    _distractors: np.ndarray | None

    def __init__(self, layout: str, size: int = 800, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(layout, size, render_mode, options)
        self.observation_space, self.action_space = self._make_spaces()
        self._noise = float(self.options.noise)
        self._seed_side_streams(None)
        self._begin(self.arena.start, self.arena.goals, reached=0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. `options` may give the agent's ``position`` and a count of ``goals_reached``."""
        position, reached = self._read_reset_options(options)
        super().reset(seed=seed)
        if seed is not None:
            self._seed_side_streams(seed)
        start, goals = self._place(self._placement_rng)
        self._begin(start if position is None else position, goals, reached)
        return self._observe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Move by an (x, y) action; the reward is 1 if that reaches the current goal."""
        # Two numbers are several times faster as Python floats than as an array.
        if type(action) is not np.ndarray or action.shape != (2,) or action.dtype.kind != "f":
            action = read_numbers("action", action, (2,))
        stick_x, stick_y = action.tolist()
        if not isfinite(stick_x + stick_y):
            read_numbers("action", action, (2,))
        normal = self.np_random.standard_normal
        stick_x = (_clip(stick_x) if abs(stick_x) >= DEAD_ZONE else 0.0) + self._noise * normal()
        stick_y = (_clip(stick_y) if abs(stick_y) >= DEAD_ZONE else 0.0) + self._noise * normal()
        if self.options.clip_noise:
            stick_x, stick_y = _clip(stick_x), _clip(stick_y)
        x, y = self._x, self._y = self.arena.move(self._x, self._y, stick_x, stick_y)
        self._state[0], self._state[1] = x, y

        reward = 0.0
        if self._reached < self.goal_count:
            goal_x, goal_y = self._goals[self._reached]
            if abs(round(x) - goal_x) < BODY and abs(round(y) - goal_y) < BODY:
                self._state[4 + 3 * self._reached] = 1
                self._reached += 1
                reward = 1.0
        observation, info = self._observe()
        return observation, reward, self._reached == self.goal_count, False, info

    def render(self) -> Any:
        """Return a (size, size, 3) frame in ``rgb_array`` mode, or show it in ``human`` mode."""
        if self.render_mode is None:
            gym.logger.warn("render() draws nothing unless the environment is made with a render_mode")
            return None
        frame = self._draw(self.arena.size)
        if self._window is None:
            return frame
        self._window.show(frame)
        return None

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._window is not None:
            self._window.close()

    def _seed_side_streams(self, seed: int | None) -> None:
        self._placement_rng = side_stream(seed, PLACEMENT_STREAM)
        self._distractor_rng = side_stream(seed, DISTRACTOR_STREAM)

    def _begin(self, position: np.ndarray, goals: np.ndarray, reached: int) -> None:
        self._x, self._y = position.tolist()
        self._goals = goals.tolist()
        self._reached = reached
        self._state = self._make_states(goals[None], np.array([reached]))[0]
        self._state[:2] = position
        self._distractors = None

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        """Advance the distractors and the window, and give the observation with its ``info``."""
        state = self._state.copy()
        info: dict[str, Any] = {SCORE: self._reached / self.goal_count}
        if self.options.distractors:
            uniform = self._distractor_rng.random(self.options.distractors)
            self._distractors = self._next_distractors(self._distractors, uniform)
            state[self._goal_columns_end :] = self._distractors
        if self._window is not None:
            self.render()
        if self._pixels:
            info[PRIVILEGED] = state
            return self._draw(self.options.image_size), info
        return state, info

    def _draw(self, side: int) -> np.ndarray:
        position = np.array([self._x, self._y])
        return draw_frame(self.arena, side, np.array(self._goals), self._reached, position)


def _clip(value: float) -> float:
    return -1.0 if value < -1.0 else 1.0 if value > 1.0 else value
