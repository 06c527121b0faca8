"""Finding things that have no simple shape or colour, such as a drawer or a button, by how they look.

A *pattern* is a small window of a picture, laid flat on the level plane through its thing, as the places of a
few colours. It is looked for at every shift on that plane, in all fixed cameras at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.scene.rotations import size
from pidm_agents.scene.vision.colours import DARK
from pidm_agents.scene.vision.pinhole import View, lattice

CELL = 1 / 120  # of an arm's length
WINDOW, SHIFTS = 27, 73  # cells a side: of a pattern, and of the places at which it is tried
COLOURS = 6
ALIKE = 0.3  # the usual distance between two `_tones` of one colour
FOCUS = 7  # cells from the middle, at which a pattern's weight has fallen to 0.6
RISES = np.arange(-24, 25, 2)  # cells above its plane at which a thing is tried
UNLIKELY = 0.14  # by how much better it must match there
FOUND, SURE = 0.35, 0.6  # the match that finds a thing; and that moves it from where it was found
AS_GOOD = 0.9  # of its earlier match. With less, the likeness may be the hand's


class Pattern(NamedTuple):
    """One thing in one camera."""

    centre: np.ndarray  # (2, 3) where this camera has it, and where the camera is
    palette: Tensor  # (COLOURS, 3) tones
    kernel: Tensor  # (COLOURS, WINDOW, WINDOW), which gives 1 on the shown window and 0 on any plain one
    strength: float  # how much of the window has colours that are rare elsewhere, from 0 to 1


def cut_pattern(view: View, usable: np.ndarray, place: np.ndarray, length: float) -> Pattern:
    """The pattern around `place` in the one picture of a `view`, of which some pixels are `usable`."""
    planes = torch.cat([view.pictures[:, :3], torch.from_numpy(usable)[None, None].float()], dim=1)
    points = lattice(WINDOW + SHIFTS - 1).T * CELL * length + torch.tensor(place).float()[:, None]
    seen, inside = view._replace(pictures=planes).sample(points[None])
    tones, known = _tones(seen[:, :3])[0], (seen[0, 3] > 0.99) & inside[0]
    middle = lattice(WINDOW + SHIFTS - 1).T.abs().amax(dim=0) < WINDOW / 2
    focus = (-lattice(WINDOW).square().sum(dim=1) / (2 * FOCUS**2)).exp()
    weights = focus * known[middle] + 1e-9
    own = tones[:, middle][:, known[middle] | ~known[middle].any()].T.double().numpy()
    jitter = np.random.default_rng(0).normal(0, 1e-3, (max(len(own), COLOURS), 3))
    palette = torch.tensor(
        kmeans2(np.resize(own, jitter.shape) + jitter, COLOURS, minit="++", seed=0)[0]
    ).float()
    shares = _shares(tones[None], palette[None])[0]
    here, around = shares[:, middle], (shares * (known & ~middle)).sum(dim=1) / ((known & ~middle).sum() + 1)
    usual = (here * weights).sum(dim=1) / weights.sum()
    rarity = (1 - around / (usual + 1e-6)).clamp_min(0)
    kernel = (here - usual[:, None]) * weights * (rarity[:, None] + 0.05)
    contrast = float((kernel * here).sum())
    strength = contrast / float(focus.sum())
    return Pattern(
        np.array([place, view.pose[0, :3, 3]]),
        palette,
        (kernel / (contrast + 1e-6)).view(COLOURS, WINDOW, WINDOW),
        strength,
    )


class Patterns(BufferModule):
    """A line for each thing. It may be shifted and, for two cameras, raised; but not turned."""

    home: Tensor  # (things, 3) where each was shown
    centres: Tensor  # (things, cameras, 2, 3)
    palettes: Tensor  # (things, cameras, COLOURS, 3)
    kernels: Tensor  # (things, cameras, COLOURS, WINDOW, WINDOW)
    weights: Tensor  # (things, cameras), which add up to 1
    cell: Tensor  # (1,)

    def __init__(self) -> None:
        super().__init__(*Patterns.__annotations__)

    def fit(
        self, homes: np.ndarray, patterns: Sequence[dict[int, Pattern]], cameras: int, length: float
    ) -> None:
        """Each thing's `patterns` are by their cameras' numbers."""
        blank = Pattern(np.eye(3)[1:], torch.zeros(COLOURS, 3), torch.zeros(COLOURS, WINDOW, WINDOW), 0.0)
        centres, palettes, kernels, strengths = (
            np.array(
                [[np.asarray(own.get(camera, blank)[part]) for camera in range(cameras)] for own in patterns]
            )
            for part in range(4)
        )
        weights = strengths**0.5 / (strengths**0.5).sum(axis=1, keepdims=True)
        self.keep(home=homes, centres=centres, palettes=palettes, kernels=kernels, weights=weights)
        self.keep(cell=np.array([CELL * length]))

    def forward(
        self, views: Sequence[View | None], trusted: Tensor, place: Tensor, match: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The (N, things, 3) places and their (N, things, 1) matches, given the last ones, or a match of 0.

        A hand that comes near hides a thing, so a poorer match replaces a better one only if it is sure.
        """
        scores = sum(
            self._scores(number, view) * trusted[:, number, None, None]
            for number, view in enumerate(views)
            if view is not None and self.used[number]
        )
        assert isinstance(scores, Tensor)
        rises = torch.from_numpy(RISES).to(scores)
        levels = (
            scores.view(-1, len(self.home), len(RISES), SHIFTS**2) - UNLIKELY * rises.sign().abs()[:, None]
        )
        level = levels.amax(dim=3).argmax(dim=2, keepdim=True)
        scores = levels.gather(2, level[..., None].expand(-1, -1, -1, SHIFTS**2))[:, :, 0]
        best, index = scores.max(dim=2, keepdim=True)
        near = size(self._shifts - self._shifts[index])[..., 0] < 2.5 * self.cell
        shares = near * (15 * (scores - best)).exp()
        found = self.home + shares @ self._shifts / shares.sum(dim=2, keepdim=True)
        found = found + pad(rises[level] * self.cell, (2, 0))
        there = size(self._shifts[:, :2] - (place - self.home)[:, :, None, :2])[..., 0] < 1.5 * self.cell
        stays = (scores * there).amax(dim=2, keepdim=True)
        released = (match > 0) & (match < FOUND)  # by a hand that moved it
        has_moved = (best > (AS_GOOD * match).clamp_min(SURE)) & (best > stays + 0.2)
        takes = ((best > match.clamp_min(FOUND)) & ~released) | has_moved
        return torch.where(takes, found, place), torch.where(takes, best, match)

    def _scores(self, camera: int, view: View) -> Tensor:
        """(N, things, RISES * SHIFTS²) this camera's share of each match."""
        count, side = len(self.home), WINDOW + SHIFTS - 1
        colours, inside = view._replace(pictures=view.pictures[:, :3]).sample(
            self._planes[camera] + 0 * view.lens[:, :1, None]
        )
        tones = _tones(colours).view(-1, 3, count, side**2).transpose(1, 2)
        shares = _shares(tones, self.palettes[:, camera]) * inside.view(-1, count, 1, side**2)
        # Each line of a kernel is matched alone, which is ten times as fast, and the lines are added up.
        lines = torch.conv2d(
            shares.reshape(-1, count * COLOURS, side, side), self._lines[camera], groups=count
        )
        lines = lines.reshape(-1, count, WINDOW * side * SHIFTS)
        lines = pad(lines, (0, WINDOW * SHIFTS)).view(-1, count, WINDOW, (side + 1) * SHIFTS)
        scores = lines[..., : SHIFTS**2].sum(dim=2)
        # Off the shown plane, the cameras' errors do not cancel, so their rays may miss each other a little.
        nearly = (max_pool2d(scores.view(-1, count, SHIFTS, SHIFTS), 5, 1, 2).flatten(2) + scores) / 2
        return pad(torch.cat([scores.flatten(1), nearly.flatten(1)], dim=1), (1, 0))[:, self._behind[camera]]

    @derived
    def _lines(self) -> Tensor:
        """(cameras, things * WINDOW, COLOURS, 1, WINDOW)."""
        kernels = (self.kernels * self.weights[..., None, None, None]).permute(1, 0, 3, 2, 4)
        return kernels.flatten(1, 2)[:, :, :, None].contiguous()

    @derived
    def _behind(self) -> Tensor:
        """(cameras, things, RISES * SHIFTS²): which score lies along the same ray, from 1; or 0."""
        centres, origins = self.centres.transpose(0, 1)[:, :, :, None].unbind(2)
        rises = pad(torch.from_numpy(RISES).to(self.cell)[:, None, None] * self.cell, (2, 0))
        ways = centres + (self._shifts + rises).flatten(0, 1) - origins
        points = origins + ways * (centres - origins)[..., 2:] / ways[..., 2:].clamp_max(-1e-9)
        x, y, _ = ((points - centres) / self.cell + SHIFTS // 2).clamp(-1, SHIFTS).round().long().unbind(3)
        firsts = 1 + SHIFTS**2 * torch.arange(len(self.home), device=x.device)[:, None]
        firsts = firsts + SHIFTS**2 * len(self.home) * (rises != 0).any(dim=2).expand(-1, SHIFTS**2).flatten()
        return (firsts + y * SHIFTS + x) * ((torch.minimum(x, y) >= 0) & (torch.maximum(x, y) < SHIFTS))

    @derived
    def used(self) -> list[bool]:
        """Of each camera."""
        return (self.weights.sum(dim=0) > 0).tolist()

    @derived
    def _planes(self) -> Tensor:
        cells = lattice(WINDOW + SHIFTS - 1).T.to(self.cell) * self.cell
        return (self.centres[:, :, 0].permute(1, 2, 0)[..., None] + cells[:, None]).flatten(2)

    @derived
    def _shifts(self) -> Tensor:
        return lattice(SHIFTS).to(self.cell) * self.cell


def _tones(colours: Tensor) -> Tensor:
    """(N, 3, P) colours as two log ratios, and a log of brightness that counts less."""
    red, green, blue = (colours + DARK).log().unbind(1)
    return torch.stack([red - green, blue - green, (red + green + blue) / 4], dim=1)


def _shares(tones: Tensor, palette: Tensor) -> Tensor:
    """(..., COLOURS, P): how far (..., 3, P) `tones` are each of a (..., COLOURS, 3) `palette`'s."""
    squares = palette.square().sum(dim=-1, keepdim=True) + tones.square().sum(dim=-2, keepdim=True)
    likeness = ((2 * palette @ tones - squares) / (ALIKE**2)).exp()
    return likeness / (likeness.sum(dim=-2, keepdim=True) + 0.05)
