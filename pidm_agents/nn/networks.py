"""The networks behind every learned agent."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from pidm_agents.nn.features import Features
from pidm_agents.settings import NetworkSettings

N = TypeVar("N", bound=NetworkSettings)

# What the presets "paper" share (Schäfer et al., section 5.2 and appendix B.3).
PAPER_NETWORK = {
    "standardize": False,
    "ignore": (),
    "encoder_layers": (512, 1024, 256),
    "hidden": (256,),
    "fourier_features": 0,
    "jitter": 0.0,
    "squash": True,
    "loss": "l1",
    "updates": 100_000,
    "batch_size": 4096,
}


def size_for(settings: N, features: Features) -> N:
    """Replace each ``"auto"`` size, going by the number of continuous features.

    A few demonstrations can cover a plane, and Fourier features then let a small network turn sharply.
    In more dimensions they cannot, and the same features ruin its guesses between demonstrations.
    """
    columns = int(features.continuous.sum())
    chosen = {
        "hidden": (128, 128) if columns <= 4 else (256, 256),
        "fourier_features": 64 if 0 < columns <= 2 and settings.standardize else 0,
        "updates": min(max(500 * columns, 1000), 4000),
    }
    return replace(
        settings, **{name: value for name, value in chosen.items() if getattr(settings, name) == "auto"}
    )  # type: ignore[arg-type]


def mlp(widths: Sequence[int]) -> nn.Sequential:
    """Linear layers through `widths`, with ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class StateEncoder(nn.Module):
    """Reads a state's features: adds Fourier features, then applies the encoder layers. Both are optional."""

    frequencies: Tensor

    def __init__(self, features: Features, settings: NetworkSettings) -> None:
        super().__init__()
        count = cast(int, settings.fourier_features)
        # Flags get low frequencies, so that phases of a task share what they know of a place.
        spread = torch.where(features.continuous.cpu(), 3.0, 0.3)
        self.register_buffer("frequencies", torch.randn(features.width, count) * spread[:, None])
        self.width = features.width + 2 * count
        self.layers = nn.Sequential()
        if widths := settings.encoder_layers:
            self.layers = nn.Sequential(*mlp([self.width, *widths]), nn.ReLU(), nn.BatchNorm1d(widths[-1]))
            self.width = widths[-1]

    def forward(self, states: Tensor) -> Tensor:
        """(N, features) to (N, width)."""
        if self.frequencies.shape[1]:
            angles = states @ self.frequencies
            states = torch.cat([states, 0.3 * angles.sin(), 0.3 * angles.cos()], dim=1)
        return self.layers(states)


def head(inputs: int, outputs: int, settings: NetworkSettings) -> nn.Sequential:
    """The hidden layers and the output layer."""
    return mlp([inputs, *cast(tuple[int, ...], settings.hidden), outputs])
