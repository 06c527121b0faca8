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
WIDTH = 2 * (CELLS**2 + 1)  # numbers for each camera: (up, across) for each cell, and for the whole view
VIEW_WEIGHT = 0.3  # of the whole view in a cell's mismatch, so that a blank cell follows the rest
SOFTNESS = 0.15  # shifts whose mismatch is this share above the best one's count 1/e as much
HORIZONS = (1, 2, 4, 8, 16, 32)
EXPLAINED = 0.5  # the share of some action's variance that shifts must explain, to be worth steering by
MOTION_STEPS = 4  # between the two frames that show whether a camera moves
NOISE = 2.5  # the change, of 255, that a sensor's noise may cause in a thumbnail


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
    costs = torch.cat([cells + VIEW_WEIGHT * whole, whole], dim=2)  # (n, shifts, regions)
    weights = (-costs / (SOFTNESS * costs.amin(dim=1, keepdim=True) + 1e-3)).softmax(dim=1)
    return weights.transpose(1, 2) @ torch.tensor(tried).to(weights) / 2


def camera_moves(now: Tensor, later: Tensor) -> bool:
    """Whether most of the view's border changes between one camera's (N, 3, side, side) thumbnails.

    Before a fixed camera, even a large object leaves most of the border as it was.
    """
    change = functional.avg_pool2d((later.float() - now.float()).abs().mean(dim=1), 2)
    overall = change.mean(dim=(1, 2), keepdim=True)
    changed = (change > (overall / 4).clamp_min(NOISE))[overall.flatten() >= overall.mean()]
    border = torch.ones(change.shape[1:], dtype=torch.bool)
    border[1:-1, 1:-1] = False
    return bool(changed[:, border].float().mean() > 0.5)


def steering_horizon(thumbnails: Tensor, dataset: Dataset, targets: np.ndarray) -> int | None:
    """The k at which moving cameras' shifts give the best linear fit of the actions.

    It is `None` if no camera moves, or if the fit is too poor to steer by.
    """
    rows = spread_out(np.flatnonzero(dataset.acted & dataset.has_future), 600)
    if len(rows) < 3 * WIDTH * thumbnails.shape[1] or not (varied := targets[rows].var(axis=0) > 0).any():
        return None
    now, later = thumbnails[np.stack([rows, dataset.ahead(rows, MOTION_STEPS)])]
    if not (moving := [i for i in range(now.shape[1]) if camera_moves(now[:, i], later[:, i])]):
        return None
    thumbnails, actions = thumbnails[:, moving], targets[rows][:, varied]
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

    thumbnails: (
        Tensor  # (rows, cameras, 3, side, side) uint8: one for each demonstrated step that it may aim for
    )

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared, "thumbnails")
        self.shrink = cast(ImageFeatures, shared.images).shrink

    def fit(self, data: TrainingData) -> None:
        super().fit(data)
        thumbnails = cast(Tensor, data.thumbnails).to(self.projector.device)
        self.keep(thumbnails=thumbnails[: len(data.own)].clone())  # acting needs none of the IDM's extra data
        later = (data.dataset.ahead(np.arange(len(data.dataset)), k) for k in self.shared.horizons.k.tolist())
        self.recorded = torch.stack([shifts(thumbnails, thumbnails[rows]) for rows in later])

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
