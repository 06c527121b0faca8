"""The least that an agent needs: a constructor, `learn` and `predict`. It inherits nothing from pidm."""

from typing import Any

import numpy as np


class LinearAgent:
    """Ridge regression from the observation to a continuous action."""

    def __init__(self, env: Any, demos: Any, seed: int = 0, ridge: float = 1e-3) -> None:
        self.space, self.demos, self.ridge = env.action_space, demos, ridge

    def learn(self) -> "LinearAgent":
        # An episode may end with one more observation than it has actions.
        seen = np.concatenate([episode.observations[: len(episode)] for episode in self.demos])
        self.centre, self.spread = seen.mean(axis=0), seen.std(axis=0) + 1e-6
        inputs = self._inputs(seen)
        gram = inputs.T @ inputs + self.ridge * len(inputs) * np.eye(inputs.shape[1])
        self.weights = np.linalg.solve(gram, inputs.T @ np.concatenate(self.demos.actions))
        return self

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, None]:
        """The action for one observation or for a batch."""
        return np.clip(self._inputs(observation) @ self.weights, self.space.low, self.space.high), None

    def _inputs(self, observations: np.ndarray) -> np.ndarray:
        scaled = (observations - self.centre) / self.spread
        return np.concatenate([scaled, np.ones_like(scaled[..., :1])], axis=-1)
