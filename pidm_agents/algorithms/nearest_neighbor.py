"""The simplest imitator: copy the action of the nearest demonstrated state."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pidm_agents.base.buffers import mean_of
from pidm_agents.base.settings import positive
from pidm_agents.core.agent import Agent
from pidm_agents.core.policy import FeaturePolicy, Inputs, State
from pidm_agents.data.dataset import Dataset
from pidm_agents.nn.neighbours import Neighbours
from pidm_agents.nn.training import Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.settings import Settings


@dataclass(frozen=True)
class NearestNeighborSettings(Settings):
    """What `NearestNeighbor` adds to the settings of every agent."""

    neighbors: int = positive(1)
    """How many nearest states to average, or to take a vote among."""


class CopyingPolicy(FeaturePolicy):
    targets: Tensor  # (N, head width): the action at each remembered state

    def __init__(self, features: Features, actions: ActionHead, count: int) -> None:
        super().__init__(features, actions)
        self.register_buffer("targets", torch.empty(0))
        self.neighbours, self.count = Neighbours(), count

    def decide(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        mean = mean_of(self.targets, self.neighbours(inputs.features, self.count))
        return mean.log() if self.actions.discrete else mean, {}


class NearestNeighbor(Agent[NearestNeighborSettings]):
    """Copies the action of the nearest demonstrated state. It makes no gradient updates."""

    settings_class = NearestNeighborSettings
    policy: CopyingPolicy

    def build_policy(self, features: Features, actions: ActionHead) -> CopyingPolicy:
        return CopyingPolicy(features, actions, self.settings.neighbors)

    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        policy = self.policy
        states, targets = policy.read(dataset)
        acted = torch.from_numpy(dataset.acted)
        policy.neighbours.fit(states[acted], policy.features.matched)
        policy.keep(targets=targets[acted])
