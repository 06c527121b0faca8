"""A camera's geometry. Its x axis points right, its y axis down, and its z axis ahead, as in OpenCV.

A *spot* is a place in a picture, from its middle, in half widths. A *lens* is (focal length, barrel
distortion, the optical axis's spot), in that unit too.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

OUTSIDE = 9.0  # a spot that no picture has
WIDEST = 4.0  # the squared distance from the axis beyond which distortion grows no more


class Calibration(NamedTuple):
    """Where a camera is, and how late its pictures come."""

    mount: int  # the number of its frame in `Links`, where 0 is the world
    pose: np.ndarray  # (4, 4) in that frame
    lens: np.ndarray  # (4,)
    delay: int = 0  # steps


class View(NamedTuple):
    """A batch of pictures, and from where they were taken."""

    pictures: Tensor  # (N, channels, height, width)
    pose: Tensor  # (N, 4, 4) in the world
    lens: Tensor  # (N, 4)
    latest: Tensor  # the `pose` by now, as pictures come late

    def project(self, points: Tensor) -> Tensor:
        """The (N, 2, P) spots of (N, 3, P) points in the world."""
        turn = self.pose[:, :3, :3].transpose(1, 2)
        across, depth = torch.baddbmm(-turn @ self.pose[:, :3, 3:], turn, points).split_with_sizes(
            [2, 1], dim=1
        )
        focal, barrel, centre = self.lens[..., None].split_with_sizes([1, 1, 2], dim=1)
        behind = (-1e6 * depth).clamp(0, OUTSIDE)
        spots = (across * (focal / depth.clamp_min(1e-9))).clamp(-OUTSIDE, OUTSIDE)
        squares = (spots[:, :1].square() + spots[:, 1:].square()).clamp_max(WIDEST)
        return spots / (1 + barrel * squares) + (centre + 4 * behind)

    def sample(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, channels, P) colours at (N, 3, P) `points`, and (N, P) whether each is in the picture."""
        height, width = map(int, self.pictures.shape[2:])
        grid = self.project(points) * points.new_tensor([[1], [width / height]])
        colours = grid_sample(self.pictures, grid.transpose(1, 2)[:, None], align_corners=False)
        return colours[:, :, 0], torch.maximum(*grid.abs().unbind(1)) < 1 - 1 / height

    def take(self, frames: np.ndarray) -> "View":
        """Some of the batch."""
        return View(*(part[frames] for part in self))


def window_means(side: int, window: int, stride: int = 1, padding: int = 0) -> Tensor:
    """The (windows, `side`) matrix that averages each window along an axis, far sooner than pooling does."""
    offsets = torch.arange(side) - torch.arange(-padding, side + padding - window + 1, stride)[:, None]
    inside = (offsets >= 0) & (offsets < window)
    return inside / inside.sum(dim=1, keepdim=True)


def to_spots(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(..., 2) pixels as (column, row), in a picture of `shape` (height, width)."""
    return (2 * pixels + 1 - np.array(shape[1::-1])) / shape[1]


def to_pixels(spots: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The inverse of `to_spots`."""
    return (spots * shape[1] + np.array(shape[1::-1]) - 1) / 2


def rays(spots: np.ndarray, lens: np.ndarray) -> np.ndarray:
    """The (..., 3) unit vectors in the camera's frame that lead to (..., 2) `spots`."""
    straight = bent = spots - lens[2:]
    for _ in range(4):
        straight = bent * (1 + lens[1] * np.minimum(np.square(straight).sum(axis=-1, keepdims=True), WIDEST))
    vectors = np.concatenate([straight, np.full_like(straight[..., :1], lens[0])], axis=-1)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def lattice(side: int) -> Tensor:
    """(side², 3) cells from the middle, with x changing fastest and z at 0."""
    line = torch.arange(side) - (side - 1) / 2
    return torch.nn.functional.pad(torch.cartesian_prod(line, line).flip(1), (0, 1))
