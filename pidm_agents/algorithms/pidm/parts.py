"""What PIDM's three parts share, and what they hand to one another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.nn.networks import StateEncoder
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.geometry import Geometry
from pidm_agents.preprocess.images import ImageFeatures

TINY = 1e-30  # keeps 0 / 0 away
Horizon = Tensor | int
"""An index into `Horizons.k`: one for each row in training, and 0 for all of them when the agent acts."""


class Horizons(BufferModule):
    """The values of k, and how far the demonstrators move in that many steps."""

    k: Tensor
    spread: Tensor  # (horizons, features): root mean square displacement; 0 where a feature is left out
    reach: Tensor  # (horizons,): the length of the longest scaled displacements

    def __init__(self, k: tuple[int, ...]) -> None:
        super().__init__("k", "spread", "reach")
        self.keep(k=np.array(k))
        self.count = len(k)
        self.width = self.count if self.count > 1 else 0

    def fit(self, dataset: Dataset, states: Tensor, used: Tensor, scaled: bool) -> None:
        """Measure the displacements of the `used` features."""
        rows = spread_out(np.flatnonzero(dataset.has_future), 50_000)
        moves = torch.stack([states[dataset.ahead(rows, k)] - states[rows] for k in self.k.tolist()])
        spread = moves.square().mean(dim=1).sqrt()
        self.keep(spread=(spread if scaled else torch.ones_like(spread)) * used, reach=torch.ones(self.count))
        lengths = [self.scale(move, i).norm(dim=1) for i, move in enumerate(moves)]
        self.keep(reach=torch.stack(lengths).quantile(0.99, dim=1))

    def scale(self, displacements: Tensor, horizon: Horizon) -> Tensor:
        """Displacements in units of their own spread."""
        return displacements / self._at(horizon)[0]

    def limit(self, displacements: Tensor, horizon: Horizon) -> Tensor:
        """Displacements, shortened to `reach`."""
        divisor, reach = self._at(horizon)
        length = torch.linalg.vector_norm(displacements / divisor, dim=1, keepdim=True)
        return displacements * (reach / length).clamp_max(1)

    def _at(self, horizon: Horizon) -> tuple[Tensor, Tensor]:
        """`spread`, with infinity where a feature is left out, and `reach`."""
        if not self.width or (isinstance(horizon, int) and horizon == 0):
            return self._first
        return self._divisors[horizon], self.reach[horizon, None].clamp_min(TINY)

    @derived
    def _divisors(self) -> Tensor:
        return torch.where(self.spread > 0, self.spread.clamp_min(1e-12), torch.inf)

    @derived
    def _first(self) -> tuple[Tensor, Tensor]:
        return self._divisors[0], self.reach[:1].clamp_min(TINY)

    def append(self, inputs: Tensor, horizon: Horizon) -> Tensor:
        """`inputs` with the horizon as a one-hot, where there are several."""
        if not self.width:
            return inputs
        one_hot = torch.eye(self.count, device=inputs.device)[horizon]
        return torch.cat([inputs, one_hot + torch.zeros_like(inputs[:, :1])], dim=1)


@dataclass(frozen=True)
class Shared:
    """What each part is built from. The policy owns and saves these modules, and a part refers to them."""

    settings: Any  # `PIDMSettings`, with no "auto" left
    features: Features
    actions: ActionHead
    images: ImageFeatures | None
    horizons: Horizons
    encoder: StateEncoder
    geometry: Geometry | None


@dataclass(frozen=True)
class TrainingData:
    """The task's own demonstrations, and after them any extra ones for the IDM."""

    dataset: Dataset
    own: Dataset  # its first rows
    states: Tensor  # (N, features)
    targets: Tensor  # (N, outputs) the encoded actions
    jitter: Callable[[Tensor], Tensor]  # adds the training noise to states
    thumbnails: Tensor | None  # where the IDM reads the view's shift

    @cached_property
    def rows(self) -> Tensor:
        """(N, width) the states in their own units."""
        return torch.from_numpy(self.dataset.observations).to(self.states.device)

    @cached_property
    def last(self) -> Tensor:
        """(N,) the last row of each row's episode."""
        return torch.from_numpy(self.dataset.last).to(self.states.device)


class Prediction(NamedTuple):
    """A predictor's answer, in features. The paper's predicted future is `anchor` plus `step`."""

    anchor: Tensor  # (N, features) the demonstrated state that it follows
    step: Tensor  # (N, features) how a demonstrator moves from there in k steps
    rows: Tensor | None = None  # (N, count) the remembered rows whose mean is that future, if any
