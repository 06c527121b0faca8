"""GAIL (Ho and Ermon, 2016) on the `imitation` library: PPO is rewarded for passing as the expert.

With a history, both see it. That is the reward-matching class of Swamy et al.'s Theorem 5.4.
"""

from dataclasses import dataclass
from typing import Any, cast

import torch

from pidm_agents.base.settings import positive
from pidm_agents.baselines.cloning import Batches, silent_logger
from pidm_agents.baselines.on_policy import OnPolicyAgent, OnPolicySettings
from pidm_agents.data.dataset import Dataset
from pidm_agents.nn.training import Monitor
from pidm_envs.extras import require


@dataclass(frozen=True)
class GAILSettings(OnPolicySettings):
    """What `GAIL` adds to the settings of PPO."""

    discriminator_updates: int = positive(8)
    """A round."""


class GAIL(OnPolicyAgent[GAILSettings]):
    """Learns by acting, and needs no expert to ask. It never sees the environment's reward.

    Its own rewards are positive, so where episodes can end early it prefers long ones.
    """

    settings_class = GAILSettings

    @classmethod
    def check_installed(cls) -> None:
        require("imitation.algorithms.adversarial.gail", "imitation", "GAIL")

    def train(self, venv: Any, ppo: Any, dataset: Dataset, monitor: Monitor) -> None:
        from imitation.algorithms.adversarial import gail
        from imitation.rewards.reward_nets import BasicRewardNet
        from imitation.util.networks import training

        settings = self.settings
        states, targets = (part[torch.from_numpy(dataset.acted)].cpu() for part in self.policy.read(dataset))
        trainer = gail.GAIL(
            demonstrations=cast(Any, _Transitions(states, venv.own_actions(targets), settings.batch_size)),
            demo_batch_size=settings.batch_size,
            venv=venv,
            gen_algo=ppo,
            reward_net=BasicRewardNet(venv.observation_space, venv.action_space, hid_sizes=settings.hidden),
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


class _Transitions(Batches):
    """Batches with the further fields that imitation asks for and the discriminator does not read."""

    def __iter__(self) -> Any:
        for batch in super().__iter__():
            yield {**batch, "next_obs": batch["obs"], "dones": torch.zeros(self.size, dtype=torch.bool)}
