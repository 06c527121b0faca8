"""What the arm tasks share: how an episode is scored, and when it ends."""

from typing import Any

import gymnasium as gym
import numpy as np

from pidm_envs.arguments import check_choice, read_sticks
from pidm_envs.contracts import SCORE, SUCCESS

AFTER_SUCCESS = 10  # steps


class ArmTask(gym.Env):
    """A task that succeeds or does not, on another library's environment, `_simulator`.

    ``info["success"]`` says whether the task is done now, and the score is 1 once it has been. An episode
    terminates ten steps after its first success.
    """

    task: str
    _simulator: Any

    def __init__(self, actions: int, render_mode: str | None) -> None:
        check_choice("render_mode", render_mode, [None, *self.metadata["render_modes"]])
        self.render_mode, self._actions = render_mode, actions
        self.action_space = gym.spaces.Box(-1.0, 1.0, (actions,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Draw new places for the objects. They depend on the seed alone."""
        if options:
            raise ValueError(f"unknown reset option {next(iter(options))!r}; {self.task} has none")
        super().reset(seed=seed)
        self._steps = 0
        self._succeeded_at: int | None = None
        return self._begin(), self._info(False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The action is clipped to [-1, 1], and the reward is the library's."""
        observation, reward, success = self._advance(np.array(read_sticks(action, self._actions)))
        self._steps += 1
        if success and self._succeeded_at is None:
            self._succeeded_at = self._steps
        terminated = self._succeeded_at is not None and self._steps >= self._succeeded_at + AFTER_SUCCESS
        return observation, float(reward), terminated, False, self._info(bool(success))

    def render(self) -> Any:
        """The camera's view."""
        if self.render_mode is None:
            gym.logger.warn("render() draws nothing unless the environment is made with a render_mode")
            return None
        return np.ascontiguousarray(self._draw())

    def close(self) -> None:
        """Free the simulator's resources."""
        self._simulator.close()

    def _begin(self) -> Any:
        """Reset the simulator from `np_random`, and give the first observation."""
        raise NotImplementedError

    def _advance(self, action: np.ndarray) -> tuple[Any, float, bool]:
        """Step the simulator, and give the observation, the reward and whether the task is done."""
        raise NotImplementedError

    def _draw(self) -> np.ndarray:
        raise NotImplementedError

    def _info(self, success: bool) -> dict[str, Any]:
        return {SUCCESS: success, SCORE: float(self._succeeded_at is not None)}
