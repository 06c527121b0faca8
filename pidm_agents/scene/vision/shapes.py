"""A thing's shape, as a footprint that is extruded upwards, fitted to its outline in one view or two."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.segmentation import Cutout

CELLS = 22  # a side, of a footprint
LEVELS = np.linspace(-0.5, 0.5, 5)  # of its height, from its middle, at which a shape is cut
EVEN = 0.1  # sides whose lengths differ by a smaller share are equal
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
        self.pixel = cutout.radius * (np.pi / cutout.mask.sum()) ** 0.5
        self.blur = self.pixel * every / 2

    def at(self, level: float | np.ndarray) -> np.ndarray:
        """(..., rays, 2): where they cut that height."""
        return self.origin[:2] + self.slopes * (np.asarray(level)[..., None, None] - self.origin[2])


def fit_shape(
    outlines: Sequence[Outline], level: float, share: float, height: float | None, facing: float | None
) -> Shape:
    """The box or the cylinder that fits best. It is a ring if the table shows through it.

    `level` is the z at this `share` of its height. It should have about a `height`, or be as high as wide.
    Fingers that hold it with a heading `facing` are expected to be square to its sides.
    """
    size, is_ring = float(np.mean([it.cutout.radius for it in outlines])), any(it.is_ring for it in outlines)
    guess = 1.5 * size if height is None else height
    middles = np.array([it.at(level + (0.5 - share) * guess)[it.inside > 0].mean(axis=0) for it in outlines])

    def unpacked(numbers: np.ndarray, is_box: bool) -> tuple[float, float, np.ndarray, float, np.ndarray]:
        """The heading, the height, the half sides, the wall, and each view's middle and bloat."""
        tall, first, second, wall = abs(numbers[1:5]) * size + 1e-9
        views = numbers[5:].reshape(-1, 3) * size + np.pad(middles, [(0, 0), (0, 1)])
        return numbers[0], tall, np.array([first, second if is_box else first]), wall * is_ring, views

    def errors(numbers: np.ndarray, is_box: bool) -> np.ndarray:
        (heading, tall, halves, wall, views), found = unpacked(numbers, is_box), []
        for outline, view in zip(outlines, views, strict=True):
            points = _turned(outline.at(level + (LEVELS + 0.5 - share) * tall) - view[:2], -heading)
            depth = _depth(points, halves, is_box, wall).max(axis=0) + view[2]
            misses = np.tanh(depth / outline.blur) / 2 + 0.5 - outline.inside
            found += [misses * outline.cutout.whole / len(depth) ** 0.5, [0.04 * view[2] / outline.pixel]]
        odd = (tall - (2 * halves.min() if height is None else height)) / size
        askew = 0 if facing is None else np.sin(2 * (heading - facing))
        unusual = [odd * (0.06 if odd < 0 else 0.015), 0.01 * np.log(halves[0] / halves[1]), 0.1 * askew]
        return np.concatenate([*found, unusual])

    fits, side = [], 1 if is_ring else 0.75
    for is_box, turn in [(True, 0.0), (True, 0.8), (True, 1.6), (False, 0.0)]:
        start = np.r_[
            turn + (facing or 0),
            guess / size + 0.3,
            side + 0.05,
            side - 0.05,
            0.4,
            np.zeros(3 * len(outlines)),
        ]
        fits.append((least_squares(errors, start, args=(is_box,), max_nfev=15, ftol=3e-3), is_box))
    # A box that is taken for a cylinder would be gripped at its corners, and the reverse does no harm.
    fit, is_box = min(fits, key=lambda each: each[0].cost * (0.85 if each[1] else 1))
    heading, tall, halves, wall, views = unpacked(fit.x, is_box)
    if is_even := np.ptp(halves) < EVEN * halves.max():
        halves[:] = halves.mean()
    cell = ((lengths(halves) if is_box else halves.max()) + 0.55 * tall) / (CELLS / 2 - 1)
    grid = np.stack(np.meshgrid(*[(np.arange(CELLS) - (CELLS - 1) / 2) * cell] * 2), axis=2)
    footprint = np.clip(_depth(grid, halves, is_box, wall) / cell + 0.5, 0, 1)
    period = np.pi / 2 * is_box if is_even else np.pi
    return Shape(
        footprint, cell, halves.min(), tall, level + (0.5 - share) * tall, period, views[:, :2], heading
    )


def _turned(points: np.ndarray, heading: float) -> np.ndarray:
    return points @ np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])


def _depth(points: np.ndarray, halves: np.ndarray, is_box: bool, wall: float) -> np.ndarray:
    """How far (..., 2) `points` lie inside a rectangle or a circle; or inside its `wall`, if it has one."""
    x, y = points[..., 0], points[..., 1]
    depth = np.minimum(halves[0] - abs(x), halves[1] - abs(y)) if is_box else halves[0] - np.hypot(x, y)
    return np.asarray(np.minimum(depth, wall - depth) if wall else depth)
