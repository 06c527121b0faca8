"""Inverse dynamics models (IDMs): from a state and a request to the action. They differ in what they read."""

import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.parts import Horizon, Shared
from pidm_agents.base.buffers import BufferModule, mean_of
from pidm_agents.nn.networks import head


class InverseModel(BufferModule):
    """A network on the displacement alone, which means the same wherever the agent is."""

    residuals: Tensor  # (remembered rows, outputs): the recorded action minus the network's; may be empty

    def __init__(self, shared: Shared) -> None:
        super().__init__("residuals")
        self.shared = shared
        self.head = head(self.width() + shared.horizons.width, shared.actions.width, shared.settings)

    def width(self) -> int:
        """How many numbers `read` gives."""
        return len(self.shared.features.source)

    def read(self, states: Tensor, request: Tensor, horizon: Horizon) -> Tensor:
        """The network's input."""
        scaled, past = self.shared.horizons.scale(request, horizon), self.shared.features.past
        return scaled[:, :-past] if past else scaled

    def forward(self, states: Tensor, request: Tensor, horizon: Horizon) -> Tensor:
        """The action head's input."""
        return self.head(self.shared.horizons.append(self.read(states, request, horizon), horizon))

    def correct(self, outputs: Tensor, anchors: Tensor) -> Tensor:
        """Add the error at the anchors, so that on a demonstration the action is the recorded one."""
        return outputs + mean_of(self.residuals, anchors) if self.residuals.numel() else outputs


class StateDisplacementModel(InverseModel):
    """Reads the encoded state too, for actions whose effect depends on it."""

    def width(self) -> int:
        return self.shared.encoder.width + super().width()

    def read(self, states: Tensor, request: Tensor, horizon: Horizon) -> Tensor:
        displacement = super().read(states, request, horizon)
        return torch.cat([self.shared.encoder(states), displacement], dim=1)


class StateFutureModel(InverseModel):
    """The paper's: one encoder reads the state and the future."""

    def width(self) -> int:
        return 2 * self.shared.encoder.width

    def read(self, states: Tensor, request: Tensor, horizon: Horizon) -> Tensor:
        return torch.cat(self.shared.encoder(torch.cat([states, states + request])).chunk(2), dim=1)
