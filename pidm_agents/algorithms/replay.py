"""A control that is blind: where it scores well, the task does not need its observations."""

from typing import cast

import torch
from torch import Tensor

from pidm_agents.base.settings import Settings
from pidm_agents.core.agent import Agent
from pidm_agents.core.policy import Policy
from pidm_agents.data.dataset import Dataset
from pidm_agents.nn.training import Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features


class ReplayingPolicy(Policy):
    timed = True
    targets: Tensor  # (steps, head width)

    def __init__(self, features: Features, actions: ActionHead) -> None:
        super().__init__(features, actions)
        self.register_buffer("targets", torch.empty(0))

    def outputs(self, rows: Tensor, places: Tensor) -> Tensor:
        chosen = self.targets[places.clamp_max(len(self.targets) - 1)]
        return chosen.log() if self.actions.discrete else chosen


class Replay(Agent[Settings]):
    """Plays the first demonstration's actions in order, whatever it sees, and then repeats the last."""

    def build_policy(self, features: Features, actions: ActionHead) -> Policy:
        return ReplayingPolicy(features, actions)

    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        first = dataset.acted & (dataset.first == dataset.first[dataset.acted][0])
        cast(ReplayingPolicy, self.policy).keep(targets=self.policy.read(dataset)[1][torch.from_numpy(first)])
