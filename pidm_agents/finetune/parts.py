"""What a model from `to_sb3` has beyond Stable-Baselines3's own parts. Its file names these by this path."""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

LIMIT = 10.0  # of a scaled input, as in VecNormalize


class ScaledInputs(BaseFeaturesExtractor):
    """Flattens and standardises observations, by fixed numbers that are saved with the weights.

    In the first layer's weights they would not do: Adam's steps would then grow with a column's units.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, observation_space: spaces.Space) -> None:
        parts = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
        width = sum(int(get_flattened_obs_dim(part)) for part in [*parts.values()] or [observation_space])
        super().__init__(observation_space, width)
        self.keys = sorted(parts)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def flatten(self, observations: Any) -> Tensor:
        """(batch, width), in the observations' own units."""
        parts = [observations[key] for key in self.keys] or [observations]
        return torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)

    def fit(self, rows: Tensor) -> None:
        """Take the scaling from flattened observations. A rare flag is not blown up, nor a constant lost."""
        mean, extent = rows.mean(0), rows.amax(0) - rows.amin(0)
        spread = torch.maximum(rows.std(0, correction=0), extent / 4)
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(extent > 1e-5 * mean.abs() + 1e-8, spread, mean.abs().clamp(min=1)))

    def forward(self, observations: Any) -> Tensor:
        return ((self.flatten(observations) - self.mean) / self.scale).clamp(-LIMIT, LIMIT)


class PacedAdam(torch.optim.Adam):
    """Adam at a share of the rate that it is given, since SAC gives its actor and critics the same one.

    The share rises from nothing over `warmup` updates, and the count is saved with the model.
    """

    def pace(self, share: float, warmup: int) -> None:
        """Slow this optimiser down."""
        self.param_groups[0].update(share=share, warmup=warmup, taken=0)

    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        rate = group["lr"]
        if "share" in group:
            group["taken"] += 1
            group["lr"] = rate * group["share"] * min(group["taken"] / group["warmup"], 1)
        try:
            return super().step(closure)
        finally:
            group["lr"] = rate
