"""Finding things in one picture: a coarse search on each one's plane, and then a match of its silhouette."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.scene.rotations import shortest
from pidm_agents.scene.vision.colours import BINS, bins
from pidm_agents.scene.vision.pinhole import View, lattice, window_means
from pidm_agents.scene.vision.shapes import CELLS, Shape

GRID, PEAKS = 64, 3  # cells a side of the coarse search, and the places that it passes on
HEADINGS, SHIFTS = 16, 9  # that are tried: within a period, and along each axis
WINDOW = CELLS + SHIFTS - 1
SOFT_PLACE, SOFT_HEADING = (
    0.06,
    0.04,
)  # of a silhouette's area: how much worse a match may be, and still count


class Candidates(NamedTuple):
    """Where each thing may be: (N, things, candidates, 1), but for `place`. The first was the given guess."""

    place: Tensor  # (..., 3)
    heading: Tensor
    match: (
        Tensor  # the intersection over the union of the silhouette and the thing's colours, where they show
    )
    visible: Tensor  # the share of the silhouette that is neither hidden nor outside the picture
    absent: Tensor  # the share that shows other things, before any shift


class Detector(BufferModule):
    """The things' `Shape`s, a line for each."""

    footprint: Tensor
    cell: Tensor
    radius: Tensor
    height: Tensor
    period: Tensor
    stride: Tensor  # the side of a cell of the coarse search
    home: Tensor  # (things, 3) where it was shown, around which it is looked for

    def __init__(self) -> None:
        super().__init__(*Detector.__annotations__)

    def fit(self, shapes: Sequence[Shape], length: float) -> None:
        """`length` is the arm's."""
        names = "footprint", "cell", "radius", "height", "period"
        self.keep(**{name: np.array([getattr(it, name) for it in shapes], float) for name in names})
        self.keep(stride=(0.9 * self.radius).clamp_min(length / 60))
        self.keep(home=np.array([[*it.places.mean(axis=0), it.level] for it in shapes]))

    def forward(self, view: View, table: Tensor, guess: Tensor, level: Tensor) -> Candidates:
        """Near the (N, things, 3) `guess`, and anywhere at the (N, things, 1) `level`.

        `table` has each thing's evidence for each bin of colours.
        """
        count = len(self.cell)
        peaks = self._peaks(view, table, level)
        starts = torch.cat(
            [guess[:, :, None], torch.cat([peaks, level[..., None] + 0 * peaks[..., :1]], dim=3)], dim=2
        )
        seen = self._evidence(view, table, starts.permute(0, 3, 1, 2)[..., None] + self._window).view(
            -1, WINDOW, WINDOW
        )
        strips = (
            torch.stack([seen[..., x : x + CELLS] for x in range(SHIFTS)], dim=1).flatten(2).transpose(1, 2)
        )
        silhouettes = self._silhouettes(view, starts)
        scores = torch.cat(
            [silhouettes @ strips[:, CELLS * y : CELLS * (y + CELLS)] for y in range(SHIFTS)], dim=2
        )
        area = silhouettes[:, :1].sum(dim=2, keepdim=True) + 1e-3
        by_place, turns = scores.max(dim=1, keepdim=True)
        shift = (by_place / (SOFT_PLACE * area)).softmax(dim=2) @ self._shifts
        by_heading = (scores / (SOFT_PLACE * area)).logsumexp(dim=2)[:, None] * (SOFT_PLACE / SOFT_HEADING)
        cos, sin = (by_heading.softmax(dim=2) @ self._phases).chunk(2, dim=2)

        best = by_place.argmax(dim=2, keepdim=True)
        silhouette = silhouettes.gather(1, turns.gather(2, best).expand(-1, 1, CELLS**2))
        cells = self._unfolding[torch.cat([best, 0 * best + SHIFTS**2 // 2], dim=1)[..., 0]]
        window = seen.flatten(1).gather(1, cells.flatten(1)).view(-1, 2, CELLS**2).transpose(1, 2)
        own, other = window.clamp_min(0)[..., :1], (-window).clamp_min(0)
        hit, (miss, absent) = silhouette @ own, (silhouette @ other).split_with_sizes([1, 1], dim=2)
        parts = [
            torch.atan2(sin, cos + 1e-12),
            hit / (self._disc @ own + miss + 0.05 * area),
            (hit + miss) / area,
        ]
        found = torch.cat([shift, *parts, absent / area], dim=2).view(-1, count, PEAKS + 1, 8)
        shift, phase, twice, *rest = found.split_with_sizes([3, 1, 1, 1, 1, 1], dim=3)
        # An oblong that is nearly square also fits a quarter turn later, so its second harmonic is sharper.
        phase = phase + shortest(twice - 2 * phase) / 2 * (self.period > 2)[:, None, None]
        heading = phase * (self.period / math.tau)[:, None, None]
        return Candidates(starts + shift * self.cell[:, None, None], heading, *rest)

    def _evidence(self, view: View, table: Tensor, points: Tensor) -> Tensor:
        """(N, things, P) for (N, 3, things, ...) `points`: 1 where a thing shows, -1 where it does not."""
        count = len(self.cell)
        colours, inside = view.sample(points.flatten(2))
        index = bins(colours).view(-1, count, math.prod(map(int, points.shape[3:]))) + self._firsts
        return table.index_select(0, index.flatten()).view(index.shape) * inside.view(index.shape)

    def _peaks(self, view: View, table: Tensor, level: Tensor) -> Tensor:
        """(N, things, PEAKS, 2): the blobs of about the right size."""
        plane = self._plane + torch.stack([0 * level, 0 * level, level], dim=1)
        seen = self._evidence(view, table, plane).view(-1, len(self.cell), GRID, GRID).clamp_min(0)
        middle, around = (means @ seen @ means.T for means in self._means)
        score = middle + 0.1 * seen - 0.8 * around + self._tie_break
        highest = pad(score, [1] * 4)
        for axis in (2, 3):
            first, second, third = (highest.narrow(axis, start, GRID) for start in range(3))
            highest = torch.maximum(torch.maximum(first, second), third)
        score = score * (score >= highest)
        index = score.flatten(2).topk(PEAKS, dim=2).indices[..., None] + self._neighbours
        index = index.clamp(0, GRID**2 - 1)
        weights = seen.flatten(2).gather(2, index.flatten(2)).view(index.shape)[..., None] + 1e-3
        cells = (self._cells[index] * weights).sum(dim=3) / weights.sum(dim=3)
        return self.home[:, None, :2] + cells * self.stride[:, None, None]

    def _silhouettes(self, view: View, places: Tensor) -> Tensor:
        """(N * things * candidates, HEADINGS, CELLS²): as each would look from the camera, on its plane."""
        count, offsets = len(self.cell), places - view.pose[:, None, None, :3, 3]
        height, unit = self.height[:, None, None], (self.cell * CELLS / 2)[:, None, None, None, None]
        growth = (self._cuts * height / torch.minimum(offsets[..., 2:], -height - 1e-9))[..., None, None]
        grid = self._square * (1 + growth) + offsets[:, :, :, None, None, :2] / unit * growth
        grid = grid.transpose(0, 1).reshape(count, -1, CELLS**2, 2)
        cuts = grid_sample(self._turned, grid, align_corners=False).view(
            count, HEADINGS, -1, PEAKS + 1, 2, CELLS**2
        )
        union = torch.maximum(torch.maximum(*cuts.unbind(4)), self._turned.flatten(2)[:, :, None, None])
        return union.permute(2, 0, 3, 1, 4).reshape(-1, HEADINGS, CELLS**2)

    def _lattice(self, side: int) -> Tensor:
        return lattice(side).to(self.cell)

    @derived
    def _turned(self) -> Tensor:
        """(things, HEADINGS, CELLS, CELLS) footprints."""
        angles = (self.period[:, None] * torch.arange(HEADINGS).to(self.period) / HEADINGS)[..., None]
        (x, y), cos, sin = self._square.T, angles.cos(), angles.sin()
        grid = torch.stack([cos * x + sin * y, cos * y - sin * x], dim=3)
        return grid_sample(self.footprint[:, None], grid, align_corners=False).view(
            -1, HEADINGS, CELLS, CELLS
        )

    @derived
    def _square(self) -> Tensor:
        return self._lattice(CELLS)[:, :2] / (CELLS / 2)

    @derived
    def _disc(self) -> Tensor:
        return (self._square.norm(dim=1) < 1.1).float()[None]

    @derived
    def _window(self) -> Tensor:
        return self._lattice(WINDOW).T[:, None, None] * self.cell[:, None, None]

    @derived
    def _shifts(self) -> Tensor:
        return self._lattice(SHIFTS)

    @derived
    def _unfolding(self) -> Tensor:
        cells = torch.arange(WINDOW**2, device=self.cell.device).view(WINDOW, WINDOW)
        return cells[:SHIFTS, :SHIFTS].reshape(-1, 1) + cells[:CELLS, :CELLS].flatten()

    @derived
    def _phases(self) -> Tensor:
        angles = torch.arange(HEADINGS).to(self.cell) * math.tau / HEADINGS
        return torch.stack([angles.cos(), (2 * angles).cos(), angles.sin(), (2 * angles).sin()], dim=1)

    @derived
    def _cuts(self) -> Tensor:
        return self.cell.new_tensor([-0.5, 0.5])

    @derived
    def _firsts(self) -> Tensor:
        return BINS * torch.arange(len(self.cell), device=self.cell.device)[:, None]

    @derived
    def _cells(self) -> Tensor:
        return self._lattice(GRID)[:, :2]

    @derived
    def _plane(self) -> Tensor:
        return (
            self._lattice(GRID).T[:, None] * self.stride[:, None] + pad(self.home[:, :2], (0, 1)).T[..., None]
        )

    @derived
    def _means(self) -> tuple[Tensor, Tensor]:
        narrow = window_means(GRID, 3, padding=1).to(self.cell)
        return narrow, window_means(GRID, 5, padding=2).to(self.cell) @ narrow

    @derived
    def _neighbours(self) -> Tensor:
        return (self._lattice(5)[:, :2] @ self.cell.new_tensor([1, GRID])).long()

    @derived
    def _tie_break(self) -> Tensor:
        return 1e-6 * torch.arange(GRID**2).to(self.cell).view(GRID, GRID)
