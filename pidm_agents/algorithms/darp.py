"""Difference-aware retrieval policies (DARP; Pfeifer et al., ICLR 2026).

Each of the nearest demonstrated states proposes an action, from itself, its own action and its offset from
the present state. The policy takes the mean of the proposals.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pidm_agents.base.settings import fill_auto, positive
from pidm_agents.core.agent import Agent
from pidm_agents.core.policy import FeaturePolicy, Inputs, State
from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.nn.neighbours import Neighbours
from pidm_agents.nn.networks import StateEncoder, head
from pidm_agents.nn.settings import NetworkSettings
from pidm_agents.nn.training import Adam, Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features

MAX_QUERIES = 50_000  # states that it trains on; all of them may be retrieved


@dataclass(frozen=True)
class DARPSettings(NetworkSettings):
    """What `DARP` adds to the settings of a network. Its ``"auto"`` is 3,000 updates of two layers of 128."""

    neighbors: int = positive(100)
    """How many nearest states propose an action."""
    drawn: int = positive(4)
    """How many of them are drawn for each state of a training batch."""
    jitter: float = 0.0
    """As for every network, but none by default: it would blur the offsets."""


class RetrievalPolicy(FeaturePolicy):
    targets: Tensor  # (N, head width): the action at each remembered state

    def __init__(self, features: Features, actions: ActionHead, settings: DARPSettings) -> None:
        super().__init__(features, actions)
        self.register_buffer("targets", torch.empty(0))
        self.neighbours, self.count = Neighbours(), settings.neighbors
        self.encoder = StateEncoder(features, settings)
        self.head = head(self.encoder.width + actions.width + features.width, actions.width, settings)

    def propose(self, states: Tensor, rows: Tensor) -> Tensor:
        """The mean proposal for (N, features) `states` of their (N, count) remembered `rows`."""
        known, flat = self.neighbours.states, rows.reshape(-1)
        offsets = (known[rows] - states[:, None]).flatten(0, 1)
        read = torch.cat([self.encoder(known[flat]), self.targets[flat], offsets], dim=1)
        return self.head(read).reshape(-1, int(rows.shape[1]), self.actions.width).mean(dim=1)

    def decide(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        return self.propose(inputs.features, self.neighbours(inputs.features, self.count)), {}


class DARP(Agent[DARPSettings]):
    """Averages the actions that a network proposes from each of the nearest demonstrated states."""

    settings_class = DARPSettings
    policy: RetrievalPolicy

    def choose_settings(self, dataset: Dataset, features: Features, actions: ActionHead) -> DARPSettings:
        return fill_auto(self.settings, hidden=(128, 128), fourier_features=0, updates=3000)

    def build_policy(self, features: Features, actions: ActionHead) -> RetrievalPolicy:
        return RetrievalPolicy(features, actions, self.settings)

    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        policy, settings = self.policy, self.settings
        states, targets = (rows[torch.from_numpy(dataset.acted)] for rows in policy.read(dataset))
        policy.neighbours.fit(states, policy.features.matched)
        policy.keep(targets=targets)
        queries = torch.from_numpy(spread_out(np.arange(len(states)), MAX_QUERIES)).to(self.device)
        others = policy.neighbours.others(queries, settings.neighbors)
        jitter, optimizer = (
            policy.features.noise(settings),
            Adam(policy.parameters(), settings, monitor.updates),
        )
        for _ in range(monitor.updates):
            batch = torch.randint(len(queries), (settings.batch_size,)).to(self.device)
            drawn = torch.randint(others.shape[1], (settings.batch_size, settings.drawn)).to(self.device)
            outputs = policy.propose(jitter(states[queries[batch]]), others[batch[:, None], drawn])
            loss = policy.actions.loss(outputs, targets[queries[batch]], settings.loss)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            monitor.update(loss=loss.detach())
