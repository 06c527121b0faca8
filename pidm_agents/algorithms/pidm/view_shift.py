"""How a moving camera's view shifts from one frame to another.

Turning slides the whole picture, walking spreads it, and a sidestep slides near things past far ones.
That holds in every room, so an IDM that reads shifts learns from one demonstration what its actions do
everywhere, and can steer back to a demonstrated view from places that no demonstration came by.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pidm_agents.algorithms.pidm.inverse import InverseModel
from pidm_agents.algorithms.pidm.parts import Horizon, Prediction, Shared, TrainingData
from pidm_agents.algorithms.pidm.steering import Steering
from pidm_agents.core.policy import Inputs
from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.preprocess.encoders import average_pool
from pidm_agents.preprocess.images import ImageFeatures, in_batches

ACROSS, UP = 6, 2  # the largest shifts that are tried, in pixels of a thumbnail
CELLS = 3  # a side
WIDTH = 2 * (CELLS**2 + 1)  # numbers a camera: (up, across) for each cell, and for the whole view
WHOLE = 0.3  # the weight of the whole view in a cell's match, which settles a blank cell
SOFTNESS = 0.15  # shifts whose mismatch is this share above the best one's count 1/e as much
HORIZONS = (1, 2, 4, 8, 16, 32)
EXPLAINED = 0.5  # the share of some action's variance that shifts must explain, to be worth steering by


def shifts(now: Tensor, later: Tensor) -> Tensor:
    """Two batches of `ImageFeatures.thumbnails` to (N, cameras * WIDTH)."""
    cameras, *shape = map(int, now.shape[1:])
    found = in_batches(_shifts, now.reshape(-1, *shape), later.reshape(-1, *shape))
    return found.reshape(-1, cameras * WIDTH)


def _shifts(first: Tensor, second: Tensor) -> Tensor:
    tried = [(up, across) for up in range(-UP, UP + 1) for across in range(-ACROSS, ACROSS + 1)]
    side = int(first.shape[-1])
    padded = functional.pad(second.float(), (ACROSS, ACROSS, UP, UP), mode="replicate")
    ups = torch.stack([padded[:, :, i : i + side] for i in range(2 * UP + 1)], dim=2)
    moved = torch.stack([ups[..., i : i + side] for i in range(2 * ACROSS + 1)], dim=3)
    mismatch = (moved - first[:, :, None, None].float()).abs().sum(dim=1).reshape(
        -1, len(tried), side, side
    ) / 255
    whole = mismatch.mean(dim=(2, 3))[..., None]
    cells = average_pool(mismatch, CELLS).flatten(2)
    costs = torch.cat([cells + WHOLE * whole, whole], dim=2)  # (n, shifts, regions)
    weights = (-costs / (SOFTNESS * costs.amin(dim=1, keepdim=True) + 1e-3)).softmax(dim=1)
    return weights.transpose(1, 2) @ torch.tensor(tried).to(weights) / 2


def steering_horizon(thumbnails: Tensor, dataset: Dataset, targets: np.ndarray) -> int | None:
    """The k to steer by shifts with, or `None` if they do not show the actions, as from a fixed camera.

    It is the one at which a straight-line fit of the actions to the shifts is best.
    """
    rows = spread_out(np.flatnonzero(dataset.acted & dataset.has_future), 600)
    if len(rows) < 3 * WIDTH * thumbnails.shape[1] or not (varied := targets[rows].var(axis=0) > 0).any():
        return None
    actions = targets[rows][:, varied]
    explained = {}
    for k in HORIZONS:
        inputs = np.column_stack(
            [shifts(*thumbnails[np.stack([rows, dataset.ahead(rows, k)])]), np.ones(len(rows))]
        )
        weights, _, rank, _ = np.linalg.lstsq(inputs, actions, rcond=None)
        errors = np.square(actions - inputs @ weights).sum(axis=0) / (len(rows) - rank)
        explained[k] = 1 - errors / actions.var(axis=0)
    best = max(HORIZONS, key=lambda k: explained[k].mean())
    return best if explained[best].max() >= EXPLAINED else None


class ViewSteering(Steering):
    """Asks for the shift from the present view to the one that the demonstrator had in the future."""

    thumbnails: Tensor  # one for each row of the training data

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared, "thumbnails")
        self.shrink = cast(ImageFeatures, shared.images).shrink

    def fit(self, data: TrainingData) -> None:
        super().fit(data)
        self.keep(thumbnails=cast(Tensor, data.thumbnails))
        later = (data.dataset.ahead(np.arange(len(data.dataset)), k) for k in self.shared.horizons.k.tolist())
        self.recorded = torch.stack([shifts(self.thumbnails, self.thumbnails[rows]) for rows in later])

    def demonstrated(self, rows: Tensor, displacement: Tensor, horizon: Horizon) -> Tensor:
        return self.recorded[horizon, rows]

    def between(self, now: Inputs, later: Inputs) -> Tensor:
        return shifts(
            self.shrink(cast(Tensor, now.observation)), self.shrink(cast(Tensor, later.observation))
        )

    def forward(self, inputs: Inputs, prediction: Prediction, horizon: Horizon) -> Tensor:
        now, futures = self.shrink(cast(Tensor, inputs.observation)), cast(Tensor, prediction.rows)
        each = [shifts(now, self.thumbnails[futures[:, i]]) for i in range(futures.shape[1])]
        return torch.stack(each).mean(dim=0)


class ShiftModel(InverseModel):
    """Reads the view's shift alone."""

    def width(self) -> int:
        return WIDTH * len(cast(ImageFeatures, self.shared.images).cameras)

    def read(self, states: Tensor, request: Tensor, horizon: Horizon) -> Tensor:
        return request
