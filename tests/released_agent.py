"""Another package's agent, whose checkpoints of version 1 are among the fixtures."""

from dataclasses import dataclass

import torch

from pidm_agents import Agent, FeaturePolicy
from pidm_agents.nn.networks import StateEncoder, head
from pidm_agents.nn.settings import NetworkSettings


@dataclass(frozen=True)
class ClockSettings(NetworkSettings):
    pace: int = 2


class ClockPolicy(FeaturePolicy):
    """Reads the state and a clock."""

    def __init__(self, features, actions, settings):
        super().__init__(features, actions)
        self.encoder, self.pace = StateEncoder(features, settings), settings.pace
        self.head = head(self.encoder.width + 1, actions.width, settings)
        self.register_buffer("length", torch.empty(0))

    def initial_state(self, batch):
        return {"place": torch.zeros(batch, dtype=torch.long)} | super().initial_state(batch)

    def decide(self, inputs, state):
        place = state["place"] + self.pace - 1
        seen = torch.cat([self.encoder(inputs.features), place[:, None] / self.length], dim=1)
        return self.head(seen), {"place": place + 1}


class Clock(Agent[ClockSettings]):
    settings_class = ClockSettings

    def build_policy(self, features, actions):
        return ClockPolicy(features, actions, self.settings)

    def fit(self, dataset, monitor):
        raise NotImplementedError("it is only loaded")
