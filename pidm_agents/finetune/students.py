"""PPO and SAC as students: their settings, how each learns an agent's actions, and its critic's warm-up."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import create_mlp
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from pidm_agents.core.rollout import Rollout
from pidm_agents.data import trees
from pidm_agents.finetune.critic import fit_values, next_values
from pidm_agents.finetune.experience import LabelledEpisode
from pidm_agents.finetune.parts import PacedAdam, ScaledInputs, TetheredPolicy
from pidm_agents.finetune.regression import minimise, regress, rescale, safe_std

NETWORK = {"features_extractor_class": ScaledInputs, "net_arch": [128, 128], "activation_fn": nn.ReLU}
NOISE = 0.2  # of exploration, in standard deviations of the agent's actions
SMOOTHING = 0.03  # the share of random labels, which keeps a discrete policy exploring
HUBER_BETA = 0.2  # in those deviations. A squared error would blur a switch between two actions
SATURATION = 0.99  # tanh never reaches a bound, and learns little close to one
ACTOR_SHARE, ACTOR_WARMUP = 0.1, 2000  # SAC's actor gets this share of the rate, after so many updates
TEMPERATURE = 0.1  # SAC's initial entropy coefficient, in standard deviations of the states' values
DIVERGENCE = (
    0.1  # the KL divergence from its prior that SAC's actor is allowed, for each dimension of the action
)


class Student(ABC):
    """A model that is learning to act as an agent does. `given` names the settings that the user chose."""

    policy: ClassVar[Any]  # it reads any observations through `ScaledInputs`
    copies: ClassVar[int]  # of an environment that it may make
    actor: nn.Sequential  # from features to the mean action, or to logits

    def __init__(self, model: Any, given: Collection[str]) -> None:
        self.model, self.given = model, given
        self.inputs = [part for part in model.policy.modules() if isinstance(part, ScaledInputs)]

    @staticmethod
    @abstractmethod
    def settings(envs: int) -> dict[str, Any]:
        """The algorithm's arguments, for a start from a policy that is already good."""

    @abstractmethod
    def imitate(self, features: Tensor, labels: Tensor, updates: int) -> None:
        """Train the actor, and set its exploration."""

    @abstractmethod
    def warm_up(self, own: list[LabelledEpisode], others: list[Rollout]) -> None:
        """Fit the critic to the student's `own` episodes, and scale the settings that were not given."""


class PPOStudent(Student):
    policy, copies = ActorCriticPolicy, 8

    def __init__(self, model: Any, given: Collection[str]) -> None:
        super().__init__(model, given)
        policy = model.policy
        self.actor = nn.Sequential(*policy.mlp_extractor.policy_net, policy.action_net)
        self.critic = nn.Sequential(*policy.mlp_extractor.value_net, policy.value_net)
        self.started = False

    @staticmethod
    def settings(envs: int) -> dict[str, Any]:
        steps = {"n_steps": max(2048 // envs, 64), "batch_size": 256, "n_epochs": 5}
        return {**steps, "learning_rate": 1e-4, "target_kl": 0.02, "policy_kwargs": NETWORK}

    def imitate(self, features: Tensor, labels: Tensor, updates: int) -> None:
        space, policy = self.model.action_space, self.model.policy
        if not isinstance(space, spaces.Box):
            random_actions = labels.new_tensor(np.array([space.sample() for _ in range(1000)]))

            def cross_entropy(i: Tensor) -> Tensor:
                distribution = policy.action_dist.proba_distribution(self.actor(features[i]))
                wanted = labels[i].reshape(-1, *space.shape)
                random = random_actions[torch.randint(1000, i.shape)]
                return -(distribution.log_prob(wanted) + SMOOTHING * distribution.log_prob(random)).mean()

            minimise(self.actor, cross_entropy, len(labels), updates)
            return
        mean, spread = labels.mean(0), safe_std(labels)
        standard = (labels - mean) / spread
        if self.started:
            rescale(self.actor, 1 / spread, -mean / spread)
        minimise(
            self.actor,
            lambda i: smooth_l1_loss(self.actor(features[i]), standard[i], beta=HUBER_BETA),
            len(labels),
            updates,
        )
        rescale(self.actor, spread, mean)
        policy.log_std.data.copy_((NOISE * spread).log())
        self.started = True

    def warm_up(self, own: list[LabelledEpisode], others: list[Rollout]) -> None:
        values = fit_values(self.critic, own, self.model.gamma)
        if "vf_coef" not in self.given:  # or large rewards would use up the gradient's clipped norm
            self.model.vf_coef /= float(safe_std(values)) ** 2


class SACStudent(Student):
    policy, copies = TetheredPolicy, 1

    def __init__(self, model: Any, given: Collection[str]) -> None:
        super().__init__(model, given)
        self.actor = nn.Sequential(*model.actor.latent_pi, model.actor.mu)

    @staticmethod
    def settings(envs: int) -> dict[str, Any]:
        # Before `learning_starts` it would act at random, and at each call of `learn` again.
        network = NETWORK | {"optimizer_class": PacedAdam}
        return {"learning_starts": 0, "learning_rate": 1e-3, "gradient_steps": envs, "policy_kwargs": network}

    def scaled(self, actions: Any) -> np.ndarray:
        """(N, action width) from −1 to 1, as the critics and the buffer have them."""
        shaped = np.reshape(actions, (-1, *self.model.action_space.shape))
        return self.model.policy.scale_action(shaped).reshape(len(shaped), -1)

    def imitate(self, features: Tensor, labels: Tensor, updates: int) -> None:
        targets = labels.new_tensor(self.scaled(labels.numpy(force=True))).clamp(-SATURATION, SATURATION)
        spread = safe_std(targets)

        def loss(i: Tensor) -> Tensor:
            raw = self.actor(features[i])
            saturation = (raw.abs() - np.arctanh(SATURATION)).relu().square().mean()
            return (
                smooth_l1_loss(raw.tanh() / spread, targets[i] / spread, beta=HUBER_BETA) + 0.01 * saturation
            )

        minimise(self.actor, loss, len(labels), updates)
        self.model.actor.log_std.weight.data.zero_()
        self.model.actor.log_std.bias.data.copy_((NOISE * spread).log())

    def warm_up(self, own: list[LabelledEpisode], others: list[Rollout]) -> None:
        model, states = self.model, torch.cat([episode.features[:-1] for episode in own])
        values = nn.Sequential(*create_mlp(states.shape[1], 1, [64, 64])).to(model.device)
        spread = float(safe_std(fit_values(values, own, model.gamma)))
        rewards = states.new_tensor([reward for episode in own for reward in episode.rollout.rewards])
        targets = rewards + model.gamma * torch.cat([next_values(values, episode) for episode in own])
        actions = states.new_tensor(self.scaled([a for episode in own for a in episode.rollout.actions]))
        for critic in model.critic.q_networks:
            regress(critic, torch.cat([states, actions], dim=1), targets, 400)
        model.critic_target.load_state_dict(model.critic.state_dict())
        if "ent_coef" not in self.given:
            model.log_ent_coef.data.fill_(np.log(TEMPERATURE * spread))
        if "target_entropy" not in self.given:
            model.target_entropy = -DIVERGENCE * actions.shape[1]
        model.actor.trail(1.0)
        if isinstance(model.actor.optimizer, PacedAdam):
            model.actor.optimizer.pace(ACTOR_SHARE, ACTOR_WARMUP)
        self._fill_buffer([*others, *(episode.rollout for episode in own)])

    def _fill_buffer(self, rollouts: list[Rollout]) -> None:
        steps = [(rollout, t) for rollout in rollouts for t in range(len(rollout.actions))]
        for rows in zip(*[iter(steps)] * self.model.n_envs, strict=False):  # it takes a row an environment
            self.model.replay_buffer.add(
                trees.stack([rollout.observations[t] for rollout, t in rows]),
                trees.stack([rollout.observations[t + 1] for rollout, t in rows]),
                self.scaled([rollout.actions[t] for rollout, t in rows]),
                np.array([rollout.rewards[t] for rollout, t in rows]),
                np.array([rollout.terminated and t + 1 == len(rollout.actions) for rollout, t in rows]),
                [{} for _ in rows],
            )
