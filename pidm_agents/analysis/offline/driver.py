"""A policy's ``predict`` for episodes in lockstep, where other actions than its own may be executed."""

from typing import Any

import numpy as np

from pidm_agents.data.trees import Tree


class Driver:
    """Carries the state of `count` episodes that start together."""

    def __init__(self, policy: Any, count: int, width: int) -> None:
        self.policy, self.shape, self.starts = policy, (count, width), np.ones(count, dtype=bool)
        self.state: Any = None

    def act(self, observations: Tree) -> np.ndarray:
        """The (count, width) actions for a batch."""
        chosen, self.state = self.policy.predict(
            observations, state=self.state, episode_start=self.starts, deterministic=True
        )
        self.chosen, self.starts = np.asarray(chosen), np.zeros_like(self.starts)
        if self.chosen.size != np.prod(self.shape):
            raise ValueError(
                f"predict() gave actions of shape {self.chosen.shape} for a batch of {self.shape[0]} "
                f"observations, but the demonstrations have {self.shape[1]} numbers an action"
            )
        return self.chosen.reshape(self.shape).astype(float)

    def executed(self, actions: np.ndarray) -> None:
        """Put `actions` into a state that ends with the chosen ones. Any other, as an LSTM's, stays."""
        if isinstance(self.state, tuple) and self.state and np.array_equal(self.state[-1], self.chosen):
            self.state = (*self.state[:-1], actions.reshape(self.chosen.shape).astype(self.chosen.dtype))
