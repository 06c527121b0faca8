"""What the arm tasks share: how an episode is scored, and when it ends."""

from collections.abc import Collection
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_envs.arguments import check_choice, read_action
from pidm_envs.contracts import SCORE, SUCCESS


class ArmTask(gym.Env):
    """A task that succeeds or does not, on another library's environment, `_simulator`.

    ``info["success"]`` says whether the task is done now, and the score is 1 once it has been. An episode
    terminates `after_success` steps after its first success. `actions` is the action space, or the width of
    one that runs from -1 to 1.
    """

    task: str
    action_space: gym.spaces.Box
    reset_options: Collection[str] = ()  # the keys that `reset` accepts, which `_begin` finds in `_options`
    after_success = 10
    _simulator: Any

    def __init__(self, actions: int | gym.spaces.Box, render_mode: str | None) -> None:
        check_choice("render_mode", render_mode, [None, *self.metadata["render_modes"]])
        self.render_mode = render_mode
        self.action_space = gym.spaces.Box(-1.0, 1.0, (actions,)) if isinstance(actions, int) else actions

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Draw new places for the objects. They depend on the seed and the options alone."""
        if unknown := [key for key in options or {} if key not in self.reset_options]:
            known = ", ".join(self.reset_options) or "none"
            raise ValueError(f"unknown reset option {unknown[0]!r}; {self.task} has {known}")
        super().reset(seed=seed)
        self._steps, self._options = 0, options or {}
        self._succeeded_at: int | None = None
        return self._begin(), self._info(False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The action is clipped to the action space."""
        low, high = self.action_space.low, self.action_space.high
        observation, reward, success = self._advance(np.clip(read_action(action, len(low)), low, high))
        self._steps += 1
        if success and self._succeeded_at is None:
            self._succeeded_at = self._steps
        terminated = self._succeeded_at is not None and self._steps >= self._succeeded_at + self.after_success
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
