"""GAIL (Ho and Ermon, 2016) on the `imitation` library: PPO is rewarded for passing as the expert.

With a history, both see it. That is the reward-matching class of Swamy et al.'s Theorem 5.4.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pidm_agents.base.seeding import derive
from pidm_agents.base.settings import positive
from pidm_agents.baselines.cloning import Batches, silent_logger
from pidm_agents.core.agent import Agent
from pidm_agents.core.policy import FeaturePolicy, Inputs, State
from pidm_agents.data.dataset import Dataset
from pidm_agents.data.tasks import opened_copies
from pidm_agents.nn.networks import mlp
from pidm_agents.nn.training import Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.settings import Settings
from pidm_envs.extras import require

COPIES = 16  # of the environment, where an id or a factory allows


@dataclass(frozen=True)
class GAILSettings(Settings):
    """What `GAIL` adds to the settings of every agent."""

    hidden: tuple[int, ...] = positive((64, 64))
    """Widths of the hidden layers of the policy, its critic and the discriminator."""
    steps: int = positive(100_000)
    """Environment steps, rounded up to whole rounds."""
    round_steps: int = positive(2048)
    """Environment steps between updates."""
    batch_size: int = positive(256)
    """Steps in each update."""
    learning_rate: float = positive(1e-3)
    """Adam's rate, for PPO and for the discriminator."""
    epochs: int = positive(5)
    """PPO's passes over each round."""
    discriminator_updates: int = positive(8)
    """A round."""
    gamma: float = 0.95
    """PPO's discount."""
    entropy: float = 0.0
    """The weight of PPO's entropy bonus."""
    tensorboard_log: str | None = None
    """A folder for TensorBoard logs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma > 1 or min(self.batch_size, self.round_steps) < 2:
            raise ValueError("gamma must be at most 1, and batch_size and round_steps 2 or more")


class GeneratorPolicy(FeaturePolicy):
    """PPO's actor: logits, or the mean of its Gaussian."""

    def __init__(self, features: Features, actions: ActionHead, settings: GAILSettings) -> None:
        super().__init__(features, actions)
        self.network = mlp([features.width, *settings.hidden, actions.width])
        with torch.no_grad():
            for parameter in self.network[-1].parameters():
                parameter.mul_(0.01)  # so that it starts by trying everything

    def decide(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        return self.network(inputs.features), {}


class GAIL(Agent[GAILSettings]):
    """Learns by acting, and needs no expert to ask. It never sees the environment's reward.

    Its own rewards are positive, so where episodes can end early it prefers long ones.
    """

    settings_class = GAILSettings
    interactive = True
    policy: GeneratorPolicy

    @classmethod
    def check_installed(cls) -> None:
        require("imitation.algorithms.adversarial.gail", "imitation", "GAIL")

    def build_policy(self, features: Features, actions: ActionHead) -> GeneratorPolicy:
        return GeneratorPolicy(features, actions, self.settings)

    def default_timesteps(self) -> int:
        return self.settings.steps

    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        from imitation.algorithms.adversarial import gail
        from imitation.rewards.reward_nets import BasicRewardNet
        from imitation.util.networks import training

        from pidm_agents.baselines.feature_env import FeatureEnv

        settings, seed = self.settings, derive(self.seed, "interact", self.num_timesteps)
        states, targets = (part[torch.from_numpy(dataset.acted)].cpu() for part in self.policy.read(dataset))
        with opened_copies(self.env, COPIES) as envs, _own_numpy_seed(seed):
            venv = FeatureEnv(envs, self, seed, monitor.update)
            round_steps = min(settings.round_steps, monitor.updates)
            trainer = gail.GAIL(
                demonstrations=cast(
                    Any, _Transitions(states, venv.own_actions(targets), settings.batch_size)
                ),
                demo_batch_size=settings.batch_size,
                venv=venv,
                gen_algo=self._generator(venv, max(round_steps // len(envs), 2)),
                reward_net=BasicRewardNet(
                    venv.observation_space, venv.action_space, hid_sizes=settings.hidden
                ),
                disc_opt_kwargs={"lr": settings.learning_rate},
                custom_logger=silent_logger(),
                allow_variable_horizon=True,
            )
            for _ in range(0, monitor.updates, trainer.gen_train_timesteps):
                trainer.train_gen()
                with training(trainer.reward_train):
                    for _ in range(settings.discriminator_updates):
                        loss = trainer.train_disc()["disc_loss"]
                monitor.losses["discriminator_loss"] = torch.tensor(loss)

    def _generator(self, venv: Any, steps: int) -> Any:
        """A PPO whose actor shares its weights with this agent's policy."""
        from stable_baselines3 import PPO

        settings, size = self.settings, steps * venv.num_envs
        parts = -(-size // settings.batch_size)
        ppo = PPO(
            "MlpPolicy",
            venv,
            n_steps=steps,
            batch_size=next(size // n for n in range(parts, 0, -1) if size % n == 0 and size // n > 1),
            n_epochs=settings.epochs,
            learning_rate=settings.learning_rate,
            gamma=settings.gamma,
            ent_coef=settings.entropy,
            policy_kwargs={"net_arch": list(settings.hidden), "activation_fn": torch.nn.ReLU},
            device=self.device,
        )
        actor = [*ppo.policy.mlp_extractor.policy_net.parameters(), *ppo.policy.action_net.parameters()]
        for theirs, ours in zip(actor, self.policy.parameters(), strict=True):
            theirs.data = ours.data
        return ppo


class _Transitions(Batches):
    """Batches with the further fields that imitation asks for and the discriminator does not read."""

    def __iter__(self) -> Any:
        for batch in super().__iter__():
            yield {**batch, "next_obs": batch["obs"], "dones": torch.zeros(self.size, dtype=torch.bool)}


@contextmanager
def _own_numpy_seed(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator for a block, since PPO and imitation shuffle with it."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002
