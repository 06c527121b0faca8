"""An environment as an agent's network meets it, for Stable-Baselines3's algorithms to train that network."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import Tensor

from pidm_agents.core.agent import Agent
from pidm_agents.core.policy import FeaturePolicy, State
from pidm_agents.core.rollout import for_env
from pidm_agents.data import trees
from pidm_agents.data.tasks import SpacesOnly
from pidm_agents.io.border import LAST_ACTIONS

LIMIT = 1e6  # stands for an infinite bound, which PPO refuses


class FeatureEnv(DummyVecEnv):
    """Observations are `agent`'s features with its history, and actions are scaled or count from 0.

    Rewards are all zero, and infos say only how an episode ended. `on_step` is called for each step.
    """

    def __init__(
        self, envs: list[gym.Env], agent: Agent[Any], seed: int, on_step: Callable[[], None]
    ) -> None:
        head = agent.pipeline.actions
        observations = gym.spaces.Box(-np.inf, np.inf, (agent.pipeline.features.width,))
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
        head = self.agent.pipeline.actions
        if not head.discrete:
            return targets
        return torch.stack([group.argmax(dim=1) for group in targets.split(head.sizes, dim=1)], dim=1)

    def reset(self) -> np.ndarray:
        seen = [self._restart(env) for env in self.real]
        features, self._state = self._observe(seen, self.agent.policy.initial_state(len(seen)))
        return features

    def executed(self) -> Tensor:
        """The actions of the step under way, as rows in the real environment's units."""
        head, rows = self.agent.pipeline.actions, torch.as_tensor(self.actions, device=self.agent.device)
        return rows + rows.new_tensor(head.first) if head.discrete else head(rows)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        rows = self.executed()
        executed = self.agent.border.actions(rows.numpy(force=True))
        outcomes = [env.step(for_env(env, action)) for env, action in zip(self.real, executed, strict=True)]
        seen, before = [outcome[0] for outcome in outcomes], self._state | {LAST_ACTIONS: rows}
        features, self._state = self._observe(seen, before)
        ended = np.array([outcome[2] or outcome[3] for outcome in outcomes], dtype=bool)
        infos: list[dict[str, Any]] = [{} for _ in outcomes]
        for i in np.flatnonzero(ended):
            infos[i] = {"terminal_observation": features[i], "TimeLimit.truncated": not outcomes[i][2]}
            seen[i] = self._restart(self.real[i])
        if ended.any():
            for name, initial in self.agent.policy.initial_state(self.num_envs).items():
                before[name] = before[name].clone()
                before[name][ended] = initial[ended].to(before[name])
            features, self._state = self._observe(seen, before)
        for _ in outcomes:
            self.on_step()
        return features, np.zeros(self.num_envs, np.float32), ended, infos

    def _restart(self, env: gym.Env) -> Any:
        return env.reset(seed=int(self._rng.integers(2**31)))[0]

    def _observe(self, seen: list[Any], state: State) -> tuple[np.ndarray, State]:
        rows = torch.tensor(self.agent.border.read(trees.stack(seen))[0], device=self.agent.device)
        with torch.no_grad():
            inputs, state = cast(FeaturePolicy, self.agent.policy).observe(rows, state)
        return inputs.features.cpu().numpy(), state
