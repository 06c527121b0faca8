"""A thing's shape, as a footprint that is extruded upwards, fitted to its outline in one view or two."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.optimize import least_squares

from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.pinhole import to_pixels
from pidm_agents.scene.vision.segmentation import Cutout

CELLS = 22  # a side, of a footprint
LEVELS = np.linspace(-0.5, 0.5, 5)  # of its height, from its middle, at which a shape is cut
EVEN = 0.17  # sides whose lengths differ by a smaller share are equal
HOLE = 0.04  # of an outline: a smaller one is taken for noise
SAMPLES = 700  # pixels of a view


class Shape(NamedTuple):
    """It stands upright. A `period` of 0 means that it is round."""

    footprint: np.ndarray  # (CELLS, CELLS) from 0 to 1, with x along a row, at a heading of 0
    cell: float  # its side
    radius: float  # half of the footprint's narrower side
    height: float
    level: float  # the z of its middle
    period: float  # the least turn after which it looks the same
    places: np.ndarray  # (views, 2) where each view has its middle
    heading: float


class Outline:
    """The rays around one `cutout`. `rays` are those of all its pixels, in the camera's frame."""

    def __init__(self, cutout: Cutout, rays: np.ndarray) -> None:
        self.cutout, pose = cutout, cutout.view.pose[0].double().numpy()
        filled = ndimage.binary_fill_holes(cutout.mask | cutout.hidden) & ~cutout.hidden
        filled &= ndimage.binary_dilation(cutout.mask, iterations=math.isqrt(cutout.mask.sum()) // 2)
        near = (
            ndimage.binary_dilation(filled, np.ones((3, 3)), 2 + math.isqrt(filled.sum()) // 4)
            & ~cutout.hidden
        )
        every = math.isqrt(near.sum() // SAMPLES) + 1
        near, ways = near[::every, ::every], rays[::every, ::every] @ pose[:3, :3].T
        holes = ndimage.binary_opening(filled & ~cutout.mask, np.ones((2, 2)))
        self.is_ring, self.origin = holes.sum() > HOLE * filled.sum(), pose[:3, 3]
        self.inside = (filled & ~(holes & self.is_ring))[::every, ::every][near].astype(float)
        self.slopes = ways[near][:, :2] / np.minimum(ways[near][:, 2:], -0.05)
        self.blur = cutout.radius * every * (np.pi / cutout.mask.sum()) ** 0.5 / 2

    def at(self, level: float | np.ndarray) -> np.ndarray:
        """(..., rays, 2): where they cut that height."""
        return self.origin[:2] + self.slopes * (np.asarray(level)[..., None, None] - self.origin[2])


def fit_shape(
    outlines: Sequence[Outline], level: float, share: float, height: float | None, facing: float | None
) -> Shape:
    """The box or the cylinder that fits best, less what any view sees through.

    `level` is the z at this `share` of its height. It is expected to have a `height`, or to be as high as wide.
    Fingers that hold it with a heading `facing` are expected to be square to its sides.
    """
    size = float(np.mean([outline.cutout.radius for outline in outlines]))
    is_ring, tall = any(it.is_ring for it in outlines), 1.5 * size if height is None else height
    middles = [it.at(level + (0.5 - share) * tall)[it.inside > 0].mean(axis=0) for it in outlines]

    def errors(numbers: np.ndarray, is_box: bool) -> np.ndarray:
        (heading, tall), halves = numbers[:2], abs(numbers[2:4]) * size + 1e-9
        found, tall = [], abs(tall) * size
        for outline, middle, shift in zip(outlines, middles, numbers[5:].reshape(-1, 2), strict=True):
            points = outline.at(level + (LEVELS + 0.5 - share) * tall) - middle - shift * size
            depth = _depth(_turned(points, -heading), halves, is_box, numbers[4] * size * is_ring).max(axis=0)
            found.append((np.tanh(depth / outline.blur) / 2 + 0.5 - outline.inside) / len(depth) ** 0.5)
        usual = (tall - (2 * halves.min() if height is None else height)) / size
        askew = 0 if facing is None else np.sin(2 * (heading - facing))
        return np.concatenate([*found, [0.015 * usual, 0.01 * np.log(halves[0] / halves[1]), 0.1 * askew]])

    fits = []
    for is_box, heading in [(True, 0.0), (True, 0.8), (True, 1.6), (False, 0.0)]:
        start = np.r_[
            heading + (facing or 0),
            tall / size + 0.2,
            0.8 + is_ring / 4,
            0.7 + is_ring / 4,
            0.4,
            np.zeros(2 * len(outlines)),
        ]
        fits.append((least_squares(errors, start, args=(is_box,), max_nfev=15, ftol=1e-3), is_box))
    # A box that is taken for a cylinder would be gripped at its corners, and the reverse does no harm.
    fit, is_box = min(fits, key=lambda each: each[0].cost * (0.85 if each[1] else 1))
    heading, tall, halves = fit.x[0], abs(fit.x[1]) * size, abs(fit.x[2:4]) * size
    places, level = middles + fit.x[5:].reshape(-1, 2) * size, level + (0.5 - share) * tall
    if is_even := np.ptp(halves) < EVEN * halves.max():
        halves[:] = halves.mean()
    cell = ((lengths(halves) if is_box else halves.max()) + 0.55 * tall) / (CELLS / 2 - 1)
    grid = np.stack(np.meshgrid(*[(np.arange(CELLS) - (CELLS - 1) / 2) * cell] * 2), axis=2)
    footprint = np.clip(_depth(grid, halves, is_box, fit.x[4] * size * is_ring) / cell + 0.5, 0, 1)
    period = (np.pi / 2 * is_box) if is_even else np.pi
    gaps = [
        _gaps(it.cutout, _turned(grid, heading) + at, level, tall)
        for it, at in zip(outlines, places, strict=True)
    ]
    if (hollow := footprint * np.max(gaps, axis=0)).sum() > 0.18 * footprint.sum():
        turned = np.rot90(hollow, 2)
        is_even = np.minimum(hollow, turned).sum() > hollow.sum() / 2
        footprint, period = (
            (footprint - (hollow + turned) / 2, period) if is_even else (footprint - hollow, math.tau)
        )
    return Shape(footprint, cell, halves.min(), tall, level, period, places, heading)


def _gaps(cutout: Cutout, grid: np.ndarray, level: float, height: float) -> np.ndarray:
    """For the (..., 2) `grid`: 1 where a column of that `height` would hide some of the background."""
    points = np.array([np.dstack([grid, 0 * grid[..., 0] + level + share * height]) for share in LEVELS])
    spots = cutout.view.project(torch.tensor(points.reshape(1, -1, 3)).float().mT)[0].T.numpy()
    seen_through = ndimage.binary_opening(~cutout.mask & ~cutout.hidden, np.ones((3, 3)))
    seen_through = ndimage.binary_erosion(seen_through, border_value=1).astype(float)
    found = ndimage.map_coordinates(seen_through, to_pixels(spots, cutout.mask.shape).T[::-1], order=1)
    return np.asarray(found.reshape(points.shape[:3]).max(axis=0))


def _turned(points: np.ndarray, heading: float) -> np.ndarray:
    return points @ np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])


def _depth(points: np.ndarray, halves: np.ndarray, is_box: bool, wall: float) -> np.ndarray:
    """How far (..., 2) `points` lie inside a rectangle or an ellipse; or inside its `wall`, if it has one."""
    x, y = points[..., 0], points[..., 1]
    if is_box:
        depth = np.minimum(halves[0] - abs(x), halves[1] - abs(y))
    else:
        depth = (1 - np.hypot(x / halves[0], y / halves[1])) * halves.mean()
    return np.asarray(np.minimum(depth, wall - depth) if wall else depth)
