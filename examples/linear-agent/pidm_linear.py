"""An agent on pidm's shared pipeline, which gives it scaling, histories, images, checkpoints and export."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pidm_agents import Agent, FeaturePolicy
from pidm_agents.core.policy import Inputs, State
from pidm_agents.data.dataset import Dataset
from pidm_agents.nn.training import Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.settings import Settings


@dataclass(frozen=True)
class LinearSettings(Settings):
    ridge: float = 1e-3
    """The penalty on squared weights."""


class LinearPolicy(FeaturePolicy):
    def __init__(self, features: Features, actions: ActionHead) -> None:
        super().__init__(features, actions)
        self.layer = nn.Linear(features.width, actions.width)

    def decide(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        return self.layer(inputs.features), {}  # it adds nothing to the episode's state


class LinearAgent(Agent[LinearSettings]):
    """Ridge regression from the observation to the action."""

    settings_class = LinearSettings
    policy: LinearPolicy

    def build_policy(self, features: Features, actions: ActionHead) -> LinearPolicy:
        return LinearPolicy(features, actions)

    @torch.no_grad()
    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        # An episode may end with one more observation than it has actions.
        states, targets = (part[dataset.acted] for part in self.policy.read(dataset))
        inputs = nn.functional.pad(states, (0, 1), value=1.0)
        penalty = self.settings.ridge * len(inputs) * torch.eye(inputs.shape[1]).to(inputs)
        weights = torch.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ targets)
        self.policy.layer.load_state_dict({"weight": weights[:-1].T, "bias": weights[-1]})
