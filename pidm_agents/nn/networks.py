"""The networks behind every learned agent."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from pidm_agents.nn.settings import NetworkSettings
from pidm_agents.preprocess.features import Features


def mlp(widths: Sequence[int]) -> nn.Sequential:
    """Linear layers through `widths`, with ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class StateEncoder(nn.Module):
    """Reads a state's features: Fourier features or an LSTM, then the encoder layers. All are optional."""

    frequencies: Tensor

    def __init__(self, features: Features, settings: NetworkSettings) -> None:
        super().__init__()
        count = cast(int, settings.fourier_features)
        # Flags get low frequencies, so that phases of a task share what they know of a place.
        spread = torch.where(features.continuous.cpu(), 3.0, 0.3)
        self.register_buffer("frequencies", torch.randn(features.width, count) * spread[:, None])
        self.width = features.width + 2 * count
        self.past, self.dropout = features.past, nn.Dropout(settings.history_dropout)
        self.lstm, self.layers = None, nn.Sequential()
        if settings.uses_lstm:
            self.width = cast(tuple[int, ...], settings.hidden)[0]
            self.lstm = nn.LSTM(self.past // cast(int, settings.history), self.width, batch_first=True)
        if widths := settings.encoder_layers:
            self.layers = nn.Sequential(*mlp([self.width, *widths]), nn.ReLU(), nn.BatchNorm1d(widths[-1]))
            self.width = widths[-1]

    def forward(self, states: Tensor) -> Tensor:
        """(N, features) to (N, width)."""
        if self.past and self.dropout.p:
            states = torch.cat([states[:, : -self.past], self.dropout(states[:, -self.past :])], dim=1)
        if self.lstm is not None:  # the window ends with the present
            width = self.lstm.input_size
            states = self.lstm(states[:, -self.past :].reshape(-1, self.past // width, width))[0][:, -1]
        elif self.frequencies.shape[1]:
            angles = states @ self.frequencies
            states = torch.cat([states, angles.sin().mul_(0.3), angles.cos().mul_(0.3)], dim=1)
        return self.layers(states) if len(self.layers) else states


def head(inputs: int, outputs: int, settings: NetworkSettings) -> nn.Sequential:
    """The hidden layers and the output layer."""
    return mlp([inputs, *cast(tuple[int, ...], settings.hidden)[settings.uses_lstm :], outputs])
