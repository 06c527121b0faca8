"""One camera's recording of one episode, beside where the arm was."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pidm_agents.data import frames as stored_frames
from pidm_agents.data.dataset import spread_out
from pidm_agents.io.observations import ImageReader
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.pictures import shrunk
from pidm_agents.scene.vision.camera_fit import DELAYS, GIRTH, Fit, Motion, refitted
from pidm_agents.scene.vision.colours import DARK, FLOOR, LIT, SHADED, balanced, bins, density, prevailing
from pidm_agents.scene.vision.pinhole import Calibration, View, rays, to_spots
from pidm_agents.scene.vision.segmenter import Segmenter, painted
from pidm_agents.scene.vision.tracks import Tracks

STRIDE = 0.012  # of an arm's length: how far its hand goes between two frames that are tracked
STEADY = 0.3  # the most that a colour channel of a part that rides with the camera changes with the light
MAX_TRACKED = 400  # frames
MARGIN = 0.85  # of the way from a picture's middle to its edge: a thing that lies further out is cut off


@dataclass(frozen=True, eq=False)
class Arm:
    """An episode's `frames` and `bones`, as `Links` gives them, for `count` arms of a `length`."""

    frames: np.ndarray
    bones: np.ndarray
    count: int
    length: float

    @property
    def hands(self) -> np.ndarray:
        """(steps, arms, 3)."""
        return self.frames[:, -self.count :, :3, 3]

    @cached_property
    def keyframes(self) -> np.ndarray:
        """The steps at which a hand has moved or turned by another `STRIDE`."""
        marks = self.frames[:, -self.count :, :3]
        marks = (marks[..., 3:] + 0.15 * self.length * marks[..., :3]).swapaxes(2, 3)
        travel = np.r_[0, lengths(np.diff(marks, axis=0)).max(axis=(1, 2)).cumsum()]
        stride = max(STRIDE * self.length, travel[-1] / MAX_TRACKED)
        return np.unique(np.searchsorted(travel, np.arange(0, travel[-1] + 1e-30, stride)))

    def but(self, **changes: Any) -> "Arm":
        """With other fields, and the same `keyframes`, since tracks are counted in those."""
        other = replace(self, **changes)
        vars(other)["keyframes"] = self.keyframes
        return other

    def heading(self, step: int, hand: int) -> float:
        """Of a hand's most level axis."""
        axes = self.frames[step, hand - self.count, :3, :3]
        x, y, _ = axes[:, abs(axes[2]).argmin()]
        return float(np.arctan2(y, x))

    def motion(self, steps: np.ndarray | None = None) -> Motion:
        """At these `steps`, or else at the `keyframes`."""
        earlier = np.maximum((self.keyframes if steps is None else steps) - np.array(DELAYS)[:, None], 0)
        return Motion(self.frames[earlier], self.bones, self.count, self.length)

    def placed(self, steps: np.ndarray, links: np.ndarray, points: np.ndarray) -> np.ndarray:
        """(steps, P, 3) in the world, for (P, 3) `points` on the (P,) `links`."""
        own = self.frames[steps][:, links, :3]
        return np.einsum("npij,pj->npi", own[..., :3], points) + own[..., 3]


@dataclass(eq=False)
class Video:
    """A camera's frames, and perhaps its depths. Steps are counted as the arm's are, so without a delay."""

    recorded: list[tuple[np.ndarray, ImageReader]]
    arm: Arm
    segmenter: Segmenter | None = None
    calibration: Calibration | None = None
    tracks: Tracks | None = None  # that gave the calibration
    table: float | None = None  # the height of a plane on which those lie

    def pictures(self, frames: np.ndarray) -> Tensor:
        """`shrunk`, by the recording's own numbers."""
        channels = []
        for recorded, reader in self.recorded:
            channels.append(torch.cat([shrunk(recorded[[frame]], reader) for frame in frames]))
            stored_frames.release(recorded)
        return torch.cat(channels, dim=1)

    def _painted(self, frames: np.ndarray) -> Tensor:
        pictures = self.pictures(frames)
        return pictures if self.segmenter is None else painted(pictures, self.segmenter)

    def like(self, other: "Video") -> "Video":
        """With the calibration and the light of the same camera's `other` video."""
        video = replace(self, calibration=other.calibration)
        video.usual = other.usual
        return video

    def beside(self, arm: Arm) -> "Video":
        """With another idea of how the `arm` moved, to which the camera is fitted again."""
        if self.tracks is None or self.table is not None:  # the latter was fitted with the arm's zeros
            return replace(self, arm=arm)
        return replace(self, arm=arm, calibration=self._refitted(arm).calibration)

    def misfit(self, arm: Arm) -> float:
        """How badly its tracks go with the motion of an `arm`, once the camera is fitted to that again."""
        return self._refitted(arm).cost

    def _refitted(self, arm: Arm) -> Fit:
        assert self.tracks is not None and self.calibration is not None
        return refitted(self.tracks, arm.motion(self.arm.keyframes), self.calibration)

    def greys(self) -> np.ndarray:
        """(keyframes, height, width) bytes."""
        parts = np.array_split(self.arm.keyframes, -(-len(self.arm.keyframes) // 16))
        return torch.cat([(255 * self.pictures(part)[:, :3].mean(dim=1)).byte() for part in parts]).numpy()

    def view(self, steps: np.ndarray, with_depth: bool = False) -> View:
        """The pictures at `steps`, under even light."""
        assert self.calibration is not None
        frames = np.minimum(np.asarray(steps) + self.calibration.delay, len(self.arm.frames) - 1)
        pictures = balanced(self._painted(frames)[:, : 3 + with_depth], self.usual)
        return self.blank(frames - self.calibration.delay)._replace(pictures=pictures)

    def blank(self, steps: np.ndarray) -> View:
        """From where the camera looks at `steps`, without its pictures."""
        assert self.calibration is not None
        mount, pose, lens, _ = self.calibration
        poses = torch.tensor(self.arm.frames[steps, mount] @ pose).float()
        return View(poses[:, :0], poses, torch.tensor(lens).float().expand(len(poses), 4), poses)

    def showing(self, place: np.ndarray, before: int, count: int) -> np.ndarray:
        """At most `count` steps `before` one, at which to look for what lies at a `place`.

        A camera that rides on the arm mostly looks elsewhere, and sees it best as the hand comes near.
        """
        steps = np.union1d(self.arm.keyframes[self.arm.keyframes < before], 0)
        if not self.rides:
            return spread_out(steps, count)
        spots = self.blank(steps).project(torch.tensor(place).float().expand(len(steps), 3)[..., None])
        edges = MARGIN * np.array([1, self.shape[0] / self.shape[1]])
        inside = (abs(spots[..., 0].numpy()) < edges).all(axis=1)
        steps = steps[inside] if inside.any() else steps
        return np.union1d(spread_out(steps[:-count], count // 2), steps[-count:][::2])

    @property
    def rides(self) -> bool:
        """Whether its camera is known to be on the arm."""
        return bool(self.calibration and self.calibration.mount)

    @cached_property
    def usual(self) -> Tensor:
        """(3,) the colour by which `balanced` tells a change of light."""
        pictures = self._painted(spread_out(self.arm.keyframes, 8))[:, :3]
        found = (pictures.transpose(0, 1).flatten(1)[:, ::7].median(dim=1).values + DARK).log()
        return prevailing(pictures, found).median(dim=0).values

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The height and width of `pictures`."""
        return tuple(self.pictures(np.zeros(1, int)).shape[2:])

    @cached_property
    def rays(self) -> np.ndarray:
        """(height, width, 3) in the camera's frame."""
        assert self.calibration is not None
        pixels = np.stack(np.meshgrid(*map(np.arange, self.shape[::-1])), axis=2)
        return rays(to_spots(pixels, self.shape), self.calibration.lens).astype(np.float32)

    def distances(self, view: View, points: np.ndarray, every: int = 1) -> np.ndarray:
        """(N, height, width): how near `every` pixel's ray comes to any of the (N, P, 3) `points`."""
        pose = view.pose.numpy()
        seen = ((points - pose[:, None, :3, 3]) @ pose[:, :3, :3]).astype(np.float32)
        along = np.maximum(self.rays[::every, ::every] @ seen.swapaxes(1, 2)[:, None], 0)
        return np.sqrt(np.maximum(np.square(seen).sum(axis=2)[:, None, None] - along**2, 0).min(axis=3))

    @cached_property
    def colours(self) -> tuple[np.ndarray, np.ndarray]:
        """(BINS,) each: the density of the background's colours, and which are the arm's.

        Those lie along its bones in nearly every frame, and far less often elsewhere.
        """
        arm, steps = self.arm, np.union1d(spread_out(self.arm.keyframes, 12), 0)
        shares = np.linspace(0, 1, 6)[:, None, None]
        points = (arm.bones[:, 0] + shares * (arm.bones[:, 1] - arm.bones[:, 0])).reshape(-1, 3)
        links = np.tile(np.arange(len(arm.bones)), len(shares))
        kept = (links < len(arm.bones) - arm.count) | (
            lengths(points) > GIRTH * arm.length
        )  # not what it holds
        kept &= (links > 0) | arm.bones[0].any()
        view, girth = self.view(steps), GIRTH * arm.length
        gaps = self.distances(view, arm.placed(steps, links[kept], points[kept]), 3)
        colours = view.pictures[:, :, ::3, ::3].transpose(0, 1)
        along = torch.from_numpy(gaps < 0.7 * girth)
        if self.rides:  # objects come behind the fingers, but do not stay
            along &= (colours.amax(dim=1) - colours.amin(dim=1)).amax(dim=0) < STEADY
        near = np.quantile([density(colours[:, i, own]) for i, own in enumerate(along)], 0.2, axis=0)
        far = density(colours[:, torch.from_numpy(gaps >= min(2 * girth, np.quantile(gaps, 0.6)))])
        is_arm = (near > 2 * far) & (near > near.max() / 300)
        found = colours[:, torch.from_numpy(is_arm[bins(colours[None])[0]] & (gaps < girth))]
        is_arm |= density(found, shades=LIT) > 4 * far + 2 * FLOOR
        return density(colours[:, torch.from_numpy(~is_arm[bins(colours[None])[0]])], shades=SHADED), is_arm
