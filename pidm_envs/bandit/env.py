"""The causal bandit environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from pidm_envs.bandit.base import BanditBase
from pidm_envs.contracts import PRIVILEGED, SCORE


class CausalBandit(BanditBase, gym.Env):
    """One bandit. Its `options` are ``arms``, ``eps_obs``, ``eps_exp`` and ``horizon``.

    ``info["privileged"]`` is the correct arm, and ``info["score"]`` the fraction of pulls so far that
    were correct. There is nothing to draw.
    """

    def __init__(self, **options: Any) -> None:
        self._configure(**options)
        self.observation_space, self.action_space = self._make_spaces()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. `options` may give the correct arm as ``context``."""
        context = self._read_context(options, ())
        super().reset(seed=seed)
        drawn = self.np_random.integers(self.arms)  # always, so that a seed gives the same flips either way
        self._correct = int(drawn if context is None else context)
        self._steps = self._hits = 0
        return np.zeros(self.arms + 1, dtype=np.float32), {PRIVILEGED: self._correct, SCORE: 0.0}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Pull an arm. The episode is truncated after `horizon` pulls."""
        if type(action) is not int or not 0 <= action < self.arms:
            action = int(self._read_arms("action", action, ()))
        hit = action == self._correct
        flipped = self.np_random.random() < self.eps_obs
        self._steps += 1
        self._hits += hit
        observation = np.zeros(self.arms + 1, dtype=np.float32)
        observation[action] = 1.0
        observation[-1] = 1.0 if hit != flipped else -1.0
        info = {PRIVILEGED: self._correct, SCORE: self._hits / self._steps}
        return observation, float(hit), False, self._steps >= self.horizon, info
