"""One calibrated camera at work: its view, a bump that it mends, and whether it shows the arm at all."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import pad

from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.data.dataset import spread_out
from pidm_agents.scene.rotations import size
from pidm_agents.scene.vision.camera_fit import GIRTH
from pidm_agents.scene.vision.colours import BINS, balanced, bins
from pidm_agents.scene.vision.pinhole import View, window_means
from pidm_agents.scene.vision.story import Thing
from pidm_agents.scene.vision.video import Video

COARSE = 112  # pixels: about the width at which landmarks are compared
PATCH, BUMP = 7, 8  # pixels there: a landmark's side, and the furthest that it is looked for
LANDMARKS, PROBES = 24, 128
ALIKE = 0.7  # the correlation from which a landmark counts as found
BULK = 0.3  # of an arm's length: what lies this near to where a fixture is touched may be part of it
SEEN = 0.6  # of the least that was demonstrated: with fewer probes on the arm's colours, the camera is wrong


class Sighting(NamedTuple):
    """What a camera makes of a picture."""

    view: View
    bump: Tensor  # (N, 2) how far its spots have moved since the demonstration
    wrong: Tensor  # (N, 1) above 1 if the arm is not where the joints say


class Camera(BufferModule):
    """It keeps patches of `PATCH` pixels a side, and no frame."""

    timing: Tensor  # (2,) the mount and the delay of its `Calibration`
    pose: Tensor
    lens: Tensor
    usual: Tensor  # see `Video`
    table: Tensor  # (things, BINS) int8: each one's evidence, times 127
    is_arm: Tensor  # (BINS,) uint8
    bias: Tensor  # (things, 4) from the pose that it measures to the true one; the shift is in its own frame
    seats: Tensor  # (things, 2, 3) in its frame: where its own hand held each, and where that seemed; or 0
    probes: Tensor  # (P, 3) points inside the arm, in their links' frames
    links: Tensor  # (P,)
    least: Tensor  # (1,) the share of them that had the arm's colours, at the least
    corners: Tensor  # (landmarks,) the index of each one's search window in a padded, coarse picture
    patches: Tensor  # (landmarks, 1, PATCH²) with a mean of 0 and a length of 1

    def __init__(self) -> None:
        super().__init__(*Camera.__annotations__)

    def forward(self, pictures: Tensor, past: Tensor, bump: Tensor) -> Sighting:
        """`past` is the links' (N, delays, links, 4, 4) frames, from now on back. `bump` is the last one."""
        pictures, frames = balanced(pictures, self.usual), past[:, self.delay]
        if self.corners.numel():
            bump = self._bump(pictures[:, :3], bump)
        then, now = (it[:, self.mount] @ self.pose for it in (frames, past[:, 0]))
        view = View(pictures, then, self.lens + pad(bump, (2, 0)), now)
        if not self.links.numel():
            return Sighting(view, bump, 0 * bump[:, :1])
        on_arm, inside = self._probe(view, frames)
        doubt = PROBES / 16  # so that a few probes at a picture's edge prove nothing
        share = (on_arm.sum(dim=1, keepdim=True) + doubt) / (inside.sum(dim=1, keepdim=True) + doubt)
        return Sighting(view, bump, SEEN * self.least / share)

    def correction(self, view: View) -> Tensor:
        """(N, things, 4) the `bias` in the world. That of a camera on the hand turns with it."""
        shift = self.bias[:, :3] @ view.pose[:, :2, :3].transpose(1, 2)
        return pad(shift, (0, 2)) + pad(self.bias[:, 3:], (3, 0))

    def seated(self, view: View, places: Tensor, near: Tensor) -> tuple[Tensor, Tensor]:
        """Where in a late `view` things at (N, things, 3) `places` seem to be, if they ride with it.

        And whether each is `near` enough to its seat for that.
        """
        true, seeming = self.seats.unbind(1)
        own = (places - view.latest[:, None, :3, 3]) @ view.latest[:, :3, :3]
        then = (own + seeming - true) @ view.pose[:, :3, :3].transpose(1, 2) + view.pose[:, None, :3, 3]
        return then, size(own - true) < near

    @derived
    def evidence(self) -> Tensor:
        """The flattened `table`, from -1 to 1."""
        return self.table.flatten() / 127

    @derived
    def mount(self) -> int:
        """See `Calibration`."""
        return int(self.timing[0])

    @derived
    def delay(self) -> int:
        """In steps."""
        return int(self.timing[1])

    @derived
    def _is_thing(self) -> Tensor:
        return (self.table.view(-1, BINS) > 64).any(dim=0).float()

    def _probe(self, view: View, frames: Tensor) -> tuple[Tensor, Tensor]:
        """(N, P) each: whether a probe shows the arm's colours, and whether it can be seen at all."""
        points = frames.index_select(1, self.links)[:, :, :3] @ pad(self.probes, (0, 1), value=1)[..., None]
        colours, inside = view.sample(points[..., 0].transpose(1, 2))
        found = bins(colours[:, :3])
        inside = inside * (1 - self._is_thing[found])  # what is held may be in the way
        return self.is_arm[found] * inside, inside

    def _bump(self, pictures: Tensor, before: Tensor) -> Tensor:
        """The shift on which most landmarks agree, if they clearly do; or else the one `before`."""
        grey, unit = _coarse(pictures)
        side, reach = 2 * BUMP + 1, PATCH + 2 * BUMP
        cells = torch.arange(reach, device=grey.device)
        window = (cells[:, None] * int(grey.shape[2]) + cells).flatten()
        windows = grey.flatten(1).gather(
            1, (self.corners[:, None] + window).view(1, -1).expand(grey.shape[0], -1)
        )
        windows = windows.view(-1, len(self.corners), reach, reach)
        products = torch.conv2d(windows, self.patches.view(-1, 1, PATCH, PATCH), groups=len(self.corners))
        means = window_means(reach, PATCH).to(grey)
        mean, square = (means @ it @ means.T for it in (windows, windows.square()))
        likeness = products / (PATCH * ((square - mean.square()).clamp_min(0) + 1e-5).sqrt())
        votes = ((likeness - ALIKE) / (1 - ALIKE)).clamp_min(0).sum(dim=1).flatten(1)
        line = unit * (torch.arange(side).to(votes) - BUMP)
        shifts = torch.stack([line.repeat(side), line[:, None].expand(-1, side).flatten()], dim=1)
        most = votes.amax(dim=1, keepdim=True)
        found = (6 * votes / (most + 1e-6)).softmax(dim=1) * (votes > most / 2 - 1e-6)
        found = found @ shifts / found.sum(dim=1, keepdim=True)
        now = votes.gather(1, (shifts - before[:, None]).square().sum(dim=2).argmin(dim=1, keepdim=True))
        return torch.where((most > max(1.5, len(self.corners) / 6)) & (most > 1.3 * now), found, before)

    def fit(self, video: Video, things: Sequence[Thing], number: int, places: Sequence[np.ndarray]) -> None:
        """Learn from a calibrated `video`, which is the `number`-th of those that show the `things`.

        Others, of no known colours, lie around the `places`.
        """
        assert video.calibration is not None
        mount, pose, lens, delay = video.calibration
        tables, carried = np.zeros((len(things), BINS)), np.array([it.is_carried for it in things], bool)
        for table, thing in zip(tables, things, strict=True):
            table[:] = thing.cutouts[number].table if number in thing.cutouts else 0
        tables[(tables < 0) & (tables[carried] > 0.5).any(axis=0)] = 0  # what is carried hides, like the arm
        self.keep(timing=np.array([mount, delay]), pose=pose, lens=lens, usual=video.usual)
        self.keep(table=np.round(127 * tables).astype(np.int8))
        self.keep(bias=np.zeros((len(things), 4)), seats=np.zeros((len(things), 2, 3)))
        self.keep(is_arm=video.colours[1].astype(np.uint8))
        steps = spread_out(video.arm.keyframes, 24)
        view = video.view(steps)
        self._fit_probes(video, view, steps)
        taken = np.max([np.zeros(BINS), *tables], axis=0)[bins(view.pictures[:1]).numpy()[0]] > 0
        if len(places):
            taken |= (
                video.distances(view.take(np.array([0])), np.array([places]))[0] < BULK * video.arm.length
            )
        self._fit_landmarks(view, taken)

    def _fit_probes(self, video: Video, view: View, steps: np.ndarray) -> None:
        """Of points around the bones, keep those that always fell on the arm."""
        arm, rng, count = video.arm, np.random.default_rng(0), 32 * PROBES
        links = rng.integers(0 if arm.bones[0].any() else 1, len(arm.bones), count)
        points = arm.bones[links, 0] + rng.random((count, 1)) * np.diff(arm.bones[links], axis=1)[:, 0]
        self.keep(probes=points + rng.normal(0, GIRTH * arm.length / 2, (count, 3)), links=links)
        on_arm, inside = self._probe(view, torch.tensor(arm.frames[steps]).float())
        kept = ((on_arm.sum(dim=0) > 0.9 * inside.sum(dim=0)) & (inside.mean(dim=0) > 0.5)).nonzero()[
            :PROBES, 0
        ]
        kept = kept[: len(kept) * (len(kept) > PROBES / 8)]
        self.keep(probes=self.probes[kept], links=self.links[kept])
        self.keep(least=((on_arm[:, kept].sum(dim=1) + 1) / (inside[:, kept].sum(dim=1) + 1)).min()[None])

    def _fit_landmarks(self, view: View, taken: np.ndarray) -> None:
        """Patches that stay as they are, with corners, and away from the (height, width) pixels of things."""
        grey = _coarse(view.pictures)[0][:, BUMP:-BUMP, BUMP:-BUMP]
        patches = grey.unfold(1, PATCH, 1).unfold(2, PATCH, 1)
        usual = patches.median(dim=0).values
        across, down = usual.diff(dim=3)[:, :, 1:], usual.diff(dim=2)[..., 1:]
        xx, xy, yy = (it.mean(dim=(2, 3)) for it in (across.square(), across * down, down.square()))
        strength = ((xx + yy) / 2 - (((xx - yy) / 2).square() + xy.square()).sqrt()).numpy()
        usual = _normalised(usual.flatten(2))
        steady = torch.stack(
            [(_normalised(it.flatten(2)) * usual).sum(dim=2) > 0.9 for it in patches]
        ).float()
        zoom = np.array(grey.shape[1:]) / taken.shape
        taken = ndimage.maximum_filter(ndimage.zoom(taken, zoom, order=0), PATCH + 2)
        half = PATCH // 2
        strength *= (steady.mean(dim=0) > 0.8).numpy() & ~taken[half:-half, half:-half]
        rows, columns = np.nonzero((strength == ndimage.maximum_filter(strength, 5)) & (strength > 3e-5))
        order = np.argsort(-strength[rows, columns])[: 4 * LANDMARKS]
        order = order[np.linspace(0, len(order) - 1, min(len(order), LANDMARKS)).astype(int)]
        self.keep(corners=(rows * (grey.shape[2] + 2 * BUMP) + columns)[order])
        self.keep(patches=usual[rows[order], columns[order], None])


def _coarse(pictures: Tensor) -> tuple[Tensor, float]:
    """(N, height, width) blurred greys, padded by `BUMP`, and the size of a pixel in half widths."""
    width = int(pictures.shape[3])
    factor = max(round(width / COARSE), 1)
    down, across = (_reduction(int(side), factor).to(pictures) for side in pictures.shape[2:])
    return down @ (pictures[:, 0] + pictures[:, 1] + pictures[:, 2]) @ across.T / 3, 2 * factor / width


@cache
@torch.inference_mode(False)
def _reduction(side: int, factor: int) -> Tensor:
    return pad(window_means(side, 3 * factor, factor, factor), (0, 0, BUMP, BUMP))


def _normalised(patches: Tensor) -> Tensor:
    return torch.nn.functional.normalize(patches - patches.mean(dim=-1, keepdim=True), dim=-1)
