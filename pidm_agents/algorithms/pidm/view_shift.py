"""How a moving camera's view shifts from one frame to another.

Turning slides the whole picture, walking spreads it, and a sidestep slides near things past far ones.
That holds in every room, so an IDM that reads shifts learns from one demonstration what its actions do
everywhere, and can steer back to a demonstrated view from places that no demonstration came by.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.preprocess.buffers import BufferModule

ACROSS, UP = 6, 2  # the largest shifts that are tried, in pixels of a thumbnail
CELLS = 3  # a side
WIDTH = 2 * (CELLS**2 + 1)  # numbers a camera: (up, across) for each cell, and for the whole view
WHOLE = 0.3  # the weight of the whole view in a cell's match, which settles a blank cell
SOFTNESS = 0.15  # shifts whose mismatch is this share above the best one's count 1/e as much
HORIZONS = (1, 2, 4, 8, 16, 32)
EXPLAINED = 0.5  # the share of some action's variance that shifts must explain, to be worth steering by


def shifts(now: Tensor, later: Tensor) -> Tensor:
    """Two batches of `Sight.views` to (N, cameras * WIDTH)."""
    tried = torch.cartesian_prod(torch.arange(-UP, UP + 1.0), torch.arange(-ACROSS, ACROSS + 1.0))
    found, side = [], now.shape[-1]
    for first, second in zip(now.flatten(0, 1).split(32), later.flatten(0, 1).split(32), strict=True):
        padded = functional.pad(second.float(), (ACROSS, ACROSS, UP, UP), mode="replicate")
        moved = padded.unfold(2, side, 1).unfold(3, side, 1)  # (n, 3, ups, acrosses, side, side)
        mismatch = (moved - first[:, :, None, None].float()).abs().sum(dim=1).flatten(1, 2) / 255
        whole = mismatch.mean(dim=(2, 3))[..., None]
        cells = functional.adaptive_avg_pool2d(mismatch, CELLS).flatten(2)
        costs = torch.cat([cells + WHOLE * whole, whole], dim=2)  # (n, shifts, regions)
        weights = (-costs / (SOFTNESS * costs.amin(dim=1, keepdim=True) + 1e-3)).softmax(dim=1)
        found.append(weights.transpose(1, 2) @ tried.to(weights) / 2)
    return torch.cat(found).reshape(len(now), -1)


def steering_horizon(views: Tensor, dataset: Dataset, targets: np.ndarray) -> int | None:
    """The k to steer by shifts with, or `None` if they do not show the actions, as from a fixed camera.

    It is the one at which a straight-line fit of the actions to the shifts is best.
    """
    rows = spread_out(np.flatnonzero(dataset.acted & dataset.has_future), 600)
    if len(rows) < 3 * WIDTH * views.shape[1] or not (varied := targets[rows].var(axis=0) > 0).any():
        return None
    actions = targets[rows][:, varied]
    explained = {}
    for k in HORIZONS:
        inputs = np.column_stack([shifts(views[rows], views[dataset.ahead(rows, k)]), np.ones(len(rows))])
        weights, _, rank, _ = np.linalg.lstsq(inputs, actions, rcond=None)
        errors = np.square(actions - inputs @ weights).sum(axis=0) / (len(rows) - rank)
        explained[k] = 1 - errors / actions.var(axis=0)
    best = max(HORIZONS, key=lambda k: explained[k].mean())
    return best if explained[best].max() >= EXPLAINED else None


class Views(BufferModule):
    """The demonstrated views, one for each row of a dataset."""

    views: Tensor
    recorded: Tensor  # (horizons, N, width): each row's shift to its true future. Only for training.

    def __init__(self, cameras: int) -> None:
        super().__init__("views")
        self.width = cameras * WIDTH

    def remember(self, views: Tensor, dataset: Dataset, horizons: list[int]) -> None:
        self.keep(views=views)
        rows = np.arange(len(dataset))
        self.recorded = torch.stack(
            [shifts(self.views, self.views[dataset.ahead(rows, k)]) for k in horizons]
        )

    def forward(self, rows: Tensor, futures: Tensor) -> Tensor:
        """The mean shift from the views that end `rows` to each of their (N, count) remembered `futures`."""
        now = self.of(rows)
        return torch.stack([shifts(now, self.views[later]) for later in futures.T]).mean(dim=0)

    def of(self, rows: Tensor) -> Tensor:
        """The views that end observation `rows`."""
        return rows[:, -self.views[0].numel() :].reshape(-1, *self.views.shape[1:])
