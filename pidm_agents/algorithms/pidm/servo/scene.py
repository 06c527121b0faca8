"""The scene: where things lay as an episode began, and how the demonstrations' paths changed with it."""

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from pidm_agents.algorithms.pidm.servo.recordings import Recordings
from pidm_agents.preprocess.buffers import BufferModule
from pidm_agents.scene.joints import TINY

STAGES, COMPONENTS = 100, 8
RIDGES = (1e-4, 1e-3, 1e-2, 0.1, 0.3, 1.0)
USEFUL = 0.8  # the most that the scene may leave of a held-out path's squared difference from the mean


class Scene(BufferModule):
    """Reads a few numbers from an observation, and shifts a course linearly by their change.

    It has none unless they predict the path of an episode that is left out.
    """

    reader: Tensor  # (observation width, components)
    fixed: Tensor  # (observation width,) the columns that are read at every step, and not only at the first
    slopes: Tensor  # (stages, components, joints)

    def __init__(self) -> None:
        super().__init__("reader", "fixed", "slopes")

    def fit(self, recordings: Recordings, paths: np.ndarray) -> np.ndarray:
        """Fit to aligned (episodes, stages, joints) `paths`. Returns each episode's residual."""
        seen, used = recordings.dataset.observations.astype(float), recordings.fixed | recordings.others
        scale = used / (seen.std(axis=0) + TINY)
        starts = seen[[rows[0] for rows in recordings.whole]] * scale
        left, sizes, right = np.linalg.svd(starts - starts.mean(axis=0), full_matrices=False)
        count = min(int((sizes > 0.05 * sizes[0] + 1e-9).sum()), COMPONENTS, len(paths) - 2)
        paths = paths - paths.mean(axis=0)
        flat = (paths * recordings.scale).reshape(len(paths), -1)
        best, rest = (0, 1.0), flat
        limit = USEFUL * np.square(flat / max(1 - 1 / len(flat), TINY)).sum()
        for width, ridge in ((w, r) for w in range(1, count + 1) for r in RIDGES):
            kept = left[:, :width] * sizes[:width] ** 2 / (sizes[:width] ** 2 + ridge * sizes[0] ** 2)
            hat = kept @ left[:, :width].T + 1 / len(flat)
            missed = flat - hat @ flat
            if (error := np.square(missed / (1 - np.diag(hat))[:, None]).sum()) < limit:
                best, rest, limit = (width, ridge), missed, error
        (width, ridge), unit = best, sizes[0] / np.sqrt(len(flat)) + TINY
        solved = left[:, :width] * sizes[:width] / (sizes[:width] ** 2 + ridge * sizes[0] ** 2) * unit
        reader, slopes = scale[:, None] * right[:width].T / unit, np.einsum("ec,esj->scj", solved, paths)
        self.keep(reader=reader, fixed=recordings.fixed, slopes=slopes)
        return np.square(rest).sum(axis=1) / paths.shape[1]

    def read(self, observation: Tensor, began: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, components) scene, and the part of it that `began` holds from the first step on."""
        return began + (observation * self.fixed) @ self.reader, (observation * ~self.fixed) @ self.reader

    def shift(self, stages: Tensor, change: Tensor) -> Tensor:
        """(N, joints): how far to move a course at its (N, 1) `stages`, for a `change` of the scene."""
        before = stages.long().view(-1).clamp_max(STAGES - 2)
        earlier, later = self.slopes[before], self.slopes[before + 1]
        slopes = torch.lerp(earlier, later, (stages - before[:, None])[:, :, None])
        return (change[:, :, None] * slopes).sum(dim=1)


def aligned(paths: list[np.ndarray], scale: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The (episodes, `STAGES`, joints) paths on one clock, and for each, the stage of each of its rows.

    The clock runs half by time and half by distance, and is then warped to fit the paths' mean.
    """
    stages = []
    for path in paths:
        travel = np.r_[0, np.linalg.norm(np.diff(path * scale, axis=0), axis=1).cumsum()]
        stages.append((travel / (travel[-1] + TINY) + np.linspace(0, 1, len(path))) / 2 * (STAGES - 1))
    grid = np.arange(STAGES)

    def resampled() -> np.ndarray:
        return np.array(
            [[np.interp(grid, at, joint) for joint in path.T] for at, path in zip(stages, paths, strict=True)]
        ).transpose(0, 2, 1)

    even = resampled() * scale
    moves = np.diff(even, axis=1, append=even[:, -1:])
    for i, own in enumerate(moves):
        warp = _warp(cdist(own, moves.mean(axis=0), "sqeuclidean"))
        stages[i] = np.interp(stages[i], grid, 0.9 * warp + 0.1 * grid)
    return resampled(), stages


def _warp(costs: np.ndarray) -> np.ndarray:
    """Dynamic time warping: each row's column, from the first to the last, by 0 to 2 columns a row."""
    total, choices = np.r_[0, np.full(STAGES - 1, np.inf)], []
    uneven = 0.3 * costs.mean() * np.array([[1], [0], [1]]) + np.array([[TINY], [0], [TINY]])
    for cost in costs[1:]:
        arrivals = np.array([np.r_[[np.inf] * jump, total][:STAGES] for jump in range(3)]) + uneven
        choices.append(arrivals.argmin(axis=0))
        total = arrivals.min(axis=0) + cost
    columns = [STAGES - 1]
    for choice in reversed(choices):
        columns.append(columns[-1] - choice[columns[-1]])
    return np.array(columns[::-1], dtype=float)
