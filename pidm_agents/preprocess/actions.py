"""Between a network's outputs and actions: the loss in one direction, the choice in the other."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from pidm_agents.base.buffers import BufferModule
from pidm_agents.data.dataset import Dataset, bounds
from pidm_agents.data.spaces import categories


class ActionHead(BufferModule):
    """Outputs are scaled values for a `Box`, and one group of logits a column for discrete spaces."""

    centre: Tensor  # a `Box` action is centre + scale * output, between low and high
    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, space: spaces.Space, squash: bool = False) -> None:
        super().__init__("centre", "scale", "low", "high")
        first, count = categories(space)
        self.space, self.squash = space, squash
        self.discrete = not isinstance(space, spaces.Box)
        self.whole = np.issubdtype(space.dtype, np.integer)
        self.first: list[int] = first.tolist()
        self.sizes: list[int] = count.tolist()
        self.width = sum(self.sizes) if self.discrete else len(first)

    def fit(self, dataset: Dataset, growing: bool) -> "ActionHead":
        """Scale by the recorded actions, which works for any bounds; or by the bounds, to squash."""
        if isinstance(self.space, spaces.Box):
            low, high = bounds(self.space)
            if self.squash and not self.space.is_bounded():
                raise ValueError("squash needs finite action bounds; set squash=False")
            recorded = dataset.actions[dataset.acted].astype(float)
            centre, scale = (
                ((high + low) / 2, (high - low) / 2) if self.squash else (recorded.mean(0), recorded.std(0))
            )
            if growing:  # an action that the demonstrations held still may yet be needed
                scale = np.where(scale > 0, scale, np.where(np.isfinite(high - low), (high - low) / 2, 1))
            self.keep(centre=centre, scale=scale, low=low, high=high)
        return self

    def encode(self, actions: Tensor) -> Tensor:
        """Action rows as the (N, width) outputs that would be exactly right: scaled, or one-hot."""
        if not self.discrete:
            return (actions - self.centre) / self.scale.clamp_min(1e-12)
        ids = [
            torch.arange(first, first + size, device=actions.device)
            for first, size in zip(self.first, self.sizes, strict=True)
        ]
        return torch.cat([actions[:, [i]] == own for i, own in enumerate(ids)], dim=1).float()

    def loss(self, outputs: Tensor, targets: Tensor, kind: str) -> Tensor:
        """The mean loss against `targets` from `encode`."""
        if self.discrete:
            groups = zip(outputs.split(self.sizes, dim=1), targets.split(self.sizes, dim=1), strict=True)
            return torch.stack([functional.cross_entropy(*group) for group in groups]).mean()
        values = outputs.tanh() if self.squash else outputs
        return (functional.l1_loss if kind == "l1" else functional.mse_loss)(values, targets)

    def forward(self, outputs: Tensor) -> Tensor:
        """The best action rows, inside the space."""
        if self.discrete:
            groups = zip(outputs.split(self.sizes, dim=1), self.first, strict=True)
            return torch.stack([logits.argmax(dim=1) + first for logits, first in groups], dim=1)
        values = self.centre + self.scale * (outputs.tanh() if self.squash else outputs)
        if self.whole:
            values = values.round()
        return values.clamp(self.low, self.high)

    def sample(self, outputs: Tensor, rng: np.random.Generator) -> Tensor:
        """Action rows drawn from the logits. A continuous action is a point estimate: `forward`'s."""
        if self.discrete:
            outputs = outputs + torch.as_tensor(rng.gumbel(size=tuple(outputs.shape))).to(outputs)
        return self.forward(outputs)
