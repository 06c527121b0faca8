"""What GAIL and moment matching share: Stable-Baselines3's PPO, on a reward that the subclass makes up."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from pidm_agents.base.seeding import derive
from pidm_agents.base.settings import positive
from pidm_agents.core.agent import Agent
from pidm_agents.core.policy import FeaturePolicy, Inputs, State
from pidm_agents.data.dataset import Dataset
from pidm_agents.data.tasks import opened_copies
from pidm_agents.nn.networks import mlp
from pidm_agents.nn.training import Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.settings import Settings
from pidm_envs.seeding import seeded_globally

COPIES = 16  # of the environment, where an id or a factory allows
S = TypeVar("S", bound="OnPolicySettings")


@dataclass(frozen=True)
class OnPolicySettings(Settings):
    """What an agent that learns by PPO adds to the settings of every agent."""

    hidden: tuple[int, ...] = positive((64, 64))
    """Widths of the hidden layers of the policy, its critic and any discriminator."""
    steps: int = positive(100_000)
    """Environment steps, rounded up to whole rounds."""
    round_steps: int = positive(2048)
    """Environment steps between updates."""
    batch_size: int = positive(256)
    """Steps in each update."""
    learning_rate: float = positive(1e-3)
    """Adam's rate, for PPO and for any discriminator."""
    epochs: int = positive(5)
    """PPO's passes over each round."""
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

    def __init__(self, features: Features, actions: ActionHead, settings: OnPolicySettings) -> None:
        super().__init__(features, actions)
        self.network = mlp([features.width, *settings.hidden, actions.width])
        with torch.no_grad():
            for parameter in self.network[-1].parameters():
                parameter.mul_(0.01)  # so that it starts by trying everything

    def decide(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        return self.network(inputs.features), {}


class OnPolicyAgent(Agent[S]):
    """Learns by acting, and never sees the environment's reward."""

    interactive = True
    policy: GeneratorPolicy

    def build_policy(self, features: Features, actions: ActionHead) -> GeneratorPolicy:
        return GeneratorPolicy(features, actions, self.settings)

    def default_timesteps(self) -> int:
        return self.settings.steps

    @abstractmethod
    def train(self, venv: Any, ppo: Any, dataset: Dataset, monitor: Monitor) -> None:
        """Run the rounds of `ppo` on a `FeatureEnv`."""

    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        from pidm_agents.baselines.feature_env import FeatureEnv

        seed = derive(self.seed, "interact", self.num_timesteps)
        # PPO and imitation shuffle with NumPy's global generator.
        with opened_copies(self.env, COPIES) as envs, seeded_globally(seed):
            venv = FeatureEnv(envs, self, seed, monitor.update)
            steps = max(min(self.settings.round_steps, monitor.updates) // len(envs), 2)
            self.train(venv, self._generator(venv, steps), dataset, monitor)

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
