"""A control that is blind: where it scores well, the task does not need its observations."""

import torch
from torch import Tensor

from pidm_agents.core.agent import Agent
from pidm_agents.core.policy import FeaturePolicy, Inputs, State
from pidm_agents.data.dataset import Dataset
from pidm_agents.nn.training import Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.settings import Settings


class ReplayingPolicy(FeaturePolicy):
    targets: Tensor  # (steps, head width)

    def __init__(self, features: Features, actions: ActionHead) -> None:
        super().__init__(features, actions)
        self.register_buffer("targets", torch.empty(0))

    def initial_state(self, batch: int) -> State:
        return {"place": self.targets.new_zeros(batch, dtype=torch.long)} | super().initial_state(batch)

    def decide(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        chosen = self.targets[state["place"].clamp_max(len(self.targets) - 1)]
        return chosen.log() if self.actions.discrete else chosen, {"place": state["place"] + 1}


class Replay(Agent[Settings]):
    """Plays the first demonstration's actions in order, whatever it sees, and then repeats the last."""

    policy: ReplayingPolicy

    def build_policy(self, features: Features, actions: ActionHead) -> ReplayingPolicy:
        return ReplayingPolicy(features, actions)

    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        first = dataset.acted & (dataset.first == dataset.first[dataset.acted][0])
        self.policy.keep(targets=self.policy.read(dataset)[1][torch.from_numpy(first)])
