"""An environment as an agent's network meets it, for Stable-Baselines3's algorithms to train that network."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import Tensor

from pidm_agents.core.agent import Agent
from pidm_agents.core.rollout import for_env
from pidm_agents.core.tasks import SpacesOnly
from pidm_agents.data import trees

LIMIT = 1e6  # stands for an infinite bound, which PPO refuses


class FeatureEnv(DummyVecEnv):
    """Observations are `agent`'s features with its history, and actions are scaled or count from 0.

    Rewards are all zero, and infos say only how an episode ended. `on_step` is called for each step.
    """

    def __init__(
        self, envs: list[gym.Env], agent: Agent[Any], seed: int, on_step: Callable[[], None]
    ) -> None:
        head = agent.policy.actions
        observations = gym.spaces.Box(-np.inf, np.inf, (agent.policy.features.width,))
        actions: gym.Space
        if head.discrete:
            actions = gym.spaces.MultiDiscrete(head.sizes)
        else:
            low, high = (
                head.encode(end[None])[0].clamp(-LIMIT, LIMIT).cpu().numpy() for end in (head.low, head.high)
            )
            actions = gym.spaces.Box(low, high)
        super().__init__([partial(SpacesOnly, observations, actions)] * len(envs))
        self.real, self.agent, self.on_step = envs, agent, on_step
        self._rng = np.random.default_rng(seed)

    def own_actions(self, targets: Tensor) -> Tensor:
        """The action head's targets as actions of this environment."""
        head = self.agent.policy.actions
        if not head.discrete:
            return targets
        return torch.stack([group.argmax(dim=1) for group in targets.split(head.sizes, dim=1)], dim=1)

    def reset(self) -> np.ndarray:
        features, self._state = self._observe([self._restart(env) for env in self.real], None, None)
        return features

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        head, rows = self.agent.policy.actions, torch.as_tensor(self.actions, device=self.agent.device)
        rows = rows + rows.new_tensor(head.first) if head.discrete else head(rows)
        executed = self.agent.as_actions(rows, single=False)
        outcomes = [env.step(for_env(env, action)) for env, action in zip(self.real, executed, strict=True)]
        seen, before = [outcome[0] for outcome in outcomes], (*self._state, executed)
        features, self._state = self._observe(seen, before, None)
        ended = np.array([outcome[2] or outcome[3] for outcome in outcomes], dtype=bool)
        infos: list[dict[str, Any]] = [{} for _ in outcomes]
        for i in np.flatnonzero(ended):
            infos[i] = {"terminal_observation": features[i], "TimeLimit.truncated": not outcomes[i][2]}
            seen[i] = self._restart(self.real[i])
        if ended.any():
            features, self._state = self._observe(seen, before, ended)
        for _ in outcomes:
            self.on_step()
        return features, np.zeros(self.num_envs, np.float32), ended, infos

    def _restart(self, env: gym.Env) -> Any:
        return env.reset(seed=int(self._rng.integers(2**31)))[0]

    def _observe(self, seen: list[Any], state: Any, starts: Any) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        with torch.no_grad():
            rows, _, state = self.agent.recall(self.agent.read(trees.stack(seen))[0], state, starts)
            return self.agent.policy.features(rows).cpu().numpy(), state
