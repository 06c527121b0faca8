"""The bandit's simulated demonstrator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pidm_envs.contracts import PRIVILEGED


class BanditExpert:
    """Pulls the correct arm with probability ``1 - eps_exp``, and otherwise one of the others uniformly."""

    def __init__(self, arms: int, eps_exp: float) -> None:
        self.arms = arms
        self.eps_exp = eps_exp
        self._rng = np.random.default_rng()

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode whose slips come from `rng`."""
        self._rng = rng

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> int:
        """The arm to pull. With `deterministic`, always the correct one."""
        correct = int(info[PRIVILEGED])
        if deterministic or self._rng.random() >= self.eps_exp:
            return correct
        return (correct + int(self._rng.integers(1, self.arms))) % self.arms
