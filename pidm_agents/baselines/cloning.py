"""The `imitation` library's cloning trainer, set to work on our networks, losses and batches.

It gets features and scaled actions, so it never meets a space that it cannot handle.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from pidm_agents.core.agent import Agent
from pidm_agents.core.policy import FeaturePolicy, Inputs, State
from pidm_agents.nn.networks import StateEncoder, head
from pidm_agents.nn.settings import NetworkSettings
from pidm_agents.nn.training import Adam
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features


class CloningPolicy(FeaturePolicy):
    def __init__(self, features: Features, actions: ActionHead, settings: NetworkSettings) -> None:
        super().__init__(features, actions)
        encoder = StateEncoder(features, settings)
        self.network = nn.Sequential(encoder, head(encoder.width, actions.width, settings))

    def decide(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        return self.network(inputs.features), {}


@dataclass
class Batches:
    """Endless batches, drawn with replacement so that there may be less data than a batch."""

    states: Tensor
    targets: Tensor
    size: int

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        while True:
            rows = torch.randint(len(self.states), (self.size,)).to(self.states.device)
            yield {"obs": self.states.index_select(0, rows), "acts": self.targets.index_select(0, rows)}


def silent_logger() -> Any:
    """A logger for imitation that writes nothing. Its default leaves folders behind."""
    from imitation.util.logger import HierarchicalLogger
    from stable_baselines3.common.logger import Logger

    class Silent(HierarchicalLogger):
        def accumulate_means(self, name: str) -> Any:
            return nullcontext()  # imitation's makes a folder

    return Silent(Logger(None, []), [])


def cloning_trainer(agent: Agent[Any], updates: int, report: Callable[[Tensor], None]) -> Any:
    """An ``imitation.algorithms.bc.BC`` for `updates` updates of `agent`. `report` is told each loss."""
    from imitation.algorithms import bc

    policy, settings = cast(CloningPolicy, agent.policy), agent.settings
    spaces: dict[str, Any] = {
        "observation_space": agent.observation_space,
        "action_space": agent.action_space,
    }
    student = nn.Sequential(policy.network)
    vars(student).update(spaces, device=agent.device)
    trainer: Any = bc.BC(
        **spaces,
        rng=np.random.default_rng(agent.seed),
        policy=cast(Any, student),
        batch_size=settings.batch_size,
        optimizer_cls=cast(Any, Adam),
        optimizer_kwargs={"settings": settings, "updates": updates},
        device=agent.device,
        custom_logger=silent_logger(),
    )
    jitter = policy.features.noise(settings)

    def calculate_loss(_: nn.Module, states: Tensor, targets: Tensor) -> _Metrics:
        loss = policy.actions.loss(policy.network(jitter(states)), targets, settings.loss)
        report(loss.detach())
        return _Metrics(loss)

    trainer.loss_calculator = calculate_loss
    trainer._bc_logger.log_batch = lambda *_: None
    return trainer


@dataclass
class _Metrics:
    """What imitation's loop reads of a loss calculator's result."""

    loss: Tensor
