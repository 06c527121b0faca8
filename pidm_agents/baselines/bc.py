"""Behaviour cloning, trained by the `imitation` library on the networks and scaling that PIDM uses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from pidm_agents.agent import Agent, Policy
from pidm_agents.data.table import Table
from pidm_agents.nn.actions import ActionHead
from pidm_agents.nn.features import Features
from pidm_agents.nn.networks import PAPER_NETWORK, StateEncoder, head
from pidm_agents.nn.training import Monitor, follow_schedule
from pidm_agents.settings import NetworkSettings
from pidm_envs.extras import require


class CloningPolicy(Policy):
    def __init__(self, features: Features, actions: ActionHead, settings: NetworkSettings) -> None:
        super().__init__(features, actions)
        encoder = StateEncoder(features, settings)
        self.network = nn.Sequential(encoder, head(encoder.width, actions.width, settings))

    def outputs(self, rows: Tensor, steps: Tensor) -> Tensor:
        return self.network(self.features(rows))


class BC(Agent[NetworkSettings]):
    """Regresses the action on the state. Training needs the ``imitation`` extra; loading does not."""

    settings_class = NetworkSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            **PAPER_NETWORK,
            "learning_rate": 1e-4,
            "final_learning_rate": 1e-6,
            "decay_fraction": 0.5,
            "max_grad_norm": 1.0,
        }
    }

    @classmethod
    def check_installed(cls) -> None:
        require("imitation.algorithms.bc", "imitation", "BC")

    def build_policy(self, features: Features, actions: ActionHead) -> Policy:
        return CloningPolicy(features, actions, self.settings)

    def fit(self, table: Table, monitor: Monitor) -> None:
        from imitation.algorithms import bc
        from imitation.util.logger import HierarchicalLogger
        from stable_baselines3.common.logger import Logger

        policy, settings = cast(CloningPolicy, self.policy), self.settings
        states, targets = policy.read(table)
        acted = torch.from_numpy(table.acted)
        # imitation gets features and scaled actions, so it never meets a space that it cannot handle.
        student = nn.Sequential(policy.network)
        vars(student).update(
            observation_space=self.observation_space, action_space=self.action_space, device=self.device
        )
        trainer = bc.BC(
            observation_space=self.observation_space,
            action_space=self.action_space,
            rng=np.random.default_rng(self.seed),
            policy=cast(Any, student),
            demonstrations=cast(Any, _Batches(states[acted], targets[acted], settings.batch_size)),
            batch_size=settings.batch_size,
            optimizer_kwargs={"fused": True},
            device=self.device,
            custom_logger=HierarchicalLogger(Logger(None, []), []),  # its default leaves folders behind
        )
        latest = _Metrics(torch.zeros(()))

        def calculate_loss(network: nn.Module, states: Tensor, targets: Tensor) -> _Metrics:
            outputs = network(policy.features.jitter(states, settings.jitter))
            latest.loss = policy.actions.loss(outputs, targets, settings.loss)
            return latest

        def after_update() -> None:
            monitor.update(loss=latest.loss.detach())

        trainer.loss_calculator = cast(Any, calculate_loss)
        trainer._bc_logger.log_batch = lambda *_: None  # type: ignore[method-assign,assignment]
        follow_schedule(trainer.optimizer, settings, monitor.updates)
        trainer.train(n_batches=monitor.updates, on_batch_end=after_update, progress_bar=False)


@dataclass
class _Metrics:
    """What imitation's loop reads of a loss calculator's result."""

    loss: Tensor


@dataclass
class _Batches:
    """Endless batches, drawn with replacement so that there may be less data than a batch."""

    states: Tensor
    targets: Tensor
    size: int

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        while True:
            rows = torch.randint(len(self.states), (self.size,))
            yield {"obs": self.states[rows], "acts": self.targets[rows]}
