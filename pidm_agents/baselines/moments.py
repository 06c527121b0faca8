"""On-policy moment matching (Swamy et al., 2021), with the first and second moments of a step.

The reward is the adversary's best response in that class: a quadratic form, whose matrix is the
demonstrations' moments minus the learner's. A history goes to the policy alone.
"""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnvWrapper

from pidm_agents.base.settings import positive
from pidm_agents.baselines.feature_env import FeatureEnv
from pidm_agents.baselines.on_policy import OnPolicyAgent, OnPolicySettings
from pidm_agents.core.policy import FeaturePolicy
from pidm_agents.data.dataset import Dataset
from pidm_agents.nn.training import Monitor

LIMIT = 4.0  # standard deviations, past which a number adds no more reward


@dataclass(frozen=True)
class MomentSettings(OnPolicySettings):
    """What `MomentMatching` adds to the settings of PPO."""

    averaged_rounds: int = positive(100)
    """About how many of the latest rounds the learner's moments are averaged over."""


class MomentReward(VecEnvWrapper):
    """Rewards a step by the moments in which the learner falls short of the demonstrations."""

    venv: FeatureEnv

    def __init__(self, venv: FeatureEnv, dataset: Dataset, averaged: int) -> None:
        super().__init__(venv)
        policy = cast(FeaturePolicy, venv.agent.policy)
        self.head, self.present = policy.actions, len(policy.features.source)
        self.rate, self.rounds, self.steps = 1 / averaged, 0, list[np.ndarray]()
        states, targets = (part.numpy(force=True) for part in policy.read(dataset))
        acted = np.flatnonzero(dataset.acted)
        shown = self.rows(states[acted], targets[acted], states[dataset.ahead(acted, 1)])
        self.wanted = shown.T @ shown / len(shown)
        self.gap = self.form = np.zeros_like(self.wanted)

    def rows(self, before: np.ndarray, targets: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Each step's observation, action and next observation, and a 1."""
        parts = [before[:, : self.present], targets, after[:, : self.present], np.ones(len(before))]
        return np.column_stack(parts).clip(-LIMIT, LIMIT)

    def reset(self) -> np.ndarray:
        self.states = self.venv.reset()
        return self.states

    def step_wait(self) -> Any:
        targets = self.head.encode(self.venv.executed()).numpy(force=True)
        before, (self.states, _, ended, infos) = self.states, self.venv.step_wait()
        after = [info.get("terminal_observation", now) for info, now in zip(infos, self.states, strict=True)]
        self.steps.append(rows := self.rows(before, targets, np.stack(after)))
        # From 0 up, so that no policy gains by ending an episode.
        return self.states, np.logaddexp(0, ((rows @ self.form) * rows).sum(axis=1)), ended, infos

    def respond(self) -> float:
        """Take in the round that has ended, and return the size of the gap between the moments."""
        rows, self.steps, self.rounds = np.concatenate(self.steps), [], self.rounds + 1
        gap = self.wanted - rows.T @ rows / len(rows)
        self.gap = self.gap + max(self.rate, 1 / self.rounds) * (gap - self.gap)
        self.form = self.gap / (((rows @ self.gap) * rows).sum(axis=1).std() + 1e-9)
        return float(np.linalg.norm(gap))


class MomentMatching(OnPolicyAgent[MomentSettings]):
    """Learns by acting until its steps have the demonstrations' moments. It needs no expert to ask."""

    settings_class = MomentSettings

    def train(self, venv: FeatureEnv, ppo: Any, dataset: Dataset, monitor: Monitor) -> None:
        ppo.set_env(rewarded := MomentReward(venv, dataset, self.settings.averaged_rounds))
        for _ in range(0, monitor.updates, steps := ppo.n_steps * venv.num_envs):
            ppo.learn(steps, reset_num_timesteps=False)
            monitor.losses["moment_gap"] = torch.tensor(rewarded.respond())
