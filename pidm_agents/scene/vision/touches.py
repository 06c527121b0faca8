"""What a hand pushes, pulls, turns or presses, and where it brings that: the things that have `Pattern`s."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from pidm_agents.data.dataset import spread_out
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.camera_fit import GIRTH
from pidm_agents.scene.vision.colours import DARK, FLOOR, LIT, bins, density
from pidm_agents.scene.vision.grasps import Grasp
from pidm_agents.scene.vision.patterns import Pattern, cut_pattern
from pidm_agents.scene.vision.video import Video

# Shares of an arm's length:
NEAR = 0.12  # a change this near to a hand is its doing
FINGERS = 0.2  # they may reach this far from the point that an arm reports as its hand
SPOT = 0.02  # the side of the least area that counts as changed
APART = 0.1  # a thing that goes this far may have a goal
SET_OUT = 0.07  # a hand has left its first place
SEARCH = (-0.05, 0.0, 0.05)  # offsets at which a pattern is tried
FRAMES = 32
CHANGED, SHADOW = (
    0.15,
    0.6,
)  # differences of log colours: that is a change; and of brightness, that a shadow gives
WITHIN = np.ones((1, 3, 3), bool)  # a pixel's neighbours in its own frame
DISTINCT = 0.004  # the least strength of a pattern


class Fixture(NamedTuple):
    """A thing that a hand comes to at step `met`. Its `patterns` are by the numbers of the videos."""

    place: np.ndarray
    met: int
    patterns: dict[int, Pattern]


class Change(NamedTuple):
    """The pixels that a hand changed first, and the frame in which it was at them."""

    frame: int
    mask: np.ndarray


class Film:
    """The frames of a fixed camera's `video` at some `steps`, and which of their pixels are the arm's."""

    def __init__(self, video: Video, steps: np.ndarray) -> None:
        self.video, self.view, arm = video, video.view(steps), video.arm
        self.logs = (self.view.pictures + DARK).log().numpy()
        shares = np.linspace(0, 1, 5)[:, None, None]
        points = (arm.bones[:, 0] + shares * (arm.bones[:, 1] - arm.bones[:, 0]))[:, 1:].reshape(-1, 3)
        placed = arm.placed(steps, np.tile(np.arange(1, len(arm.bones)), len(shares)), points)
        bones = video.distances(self.view, placed) / arm.length
        self.gaps = video.distances(self.view, arm.hands[steps]) / arm.length
        found, first = bins(self.view.pictures).numpy(), self.view.pictures[0]
        self.common = density(first.flatten(1))[found]
        # The fingers are what leaves the hand's first place, as the hand sets out.
        left = int(np.argmax(lengths(arm.hands[steps] - arm.hands[0]).max(axis=1) > SET_OUT * arm.length))
        self.left = left
        fingers = _differs(self.logs[: left + 1])[1:].any(axis=0) & (self.gaps[0] < FINGERS)
        fingers &= self.common[0] < self.common[: left + 1].max(axis=0) / 2
        is_finger = (
            density(first[:, torch.from_numpy(fingers)], shades=LIT)
            > 4 * density(first.flatten(1)) + 4 * FLOOR
        )
        alike = video.colours[1][found] | (is_finger[found] & (self.gaps < FINGERS))
        # An object may have the arm's colours too, but it does not hang together with the arm's bones.
        core = bones < GIRTH / 2
        labels = ndimage.label(
            ndimage.binary_dilation(alike | core, WITHIN), np.pad(WITHIN, [(1, 1), (0, 0), (0, 0)])
        )[0]
        self.arm = ndimage.binary_dilation(np.isin(labels, labels[core]), WITHIN)
        self.arm[0] |= ndimage.binary_dilation(fingers, iterations=2)
        self.hides = self.arm | ndimage.binary_dilation(alike, WITHIN)
        depth = lengths(self.view.pose[0, :3, 3].numpy() - arm.hands[steps].mean(axis=(0, 1)))
        self.least = (SPOT * arm.length / depth * float(self.view.lens[0, 0]) * video.shape[1] / 2) ** 2

    def change(self, way: int) -> Change | None:
        """The first; or the last, if the `way` through time is -1."""
        arm, hides, gaps, common = (part[::way] for part in (self.arm, self.hides, self.gaps, self.common))
        differs, frames = _differs(self.logs[::way]), np.arange(len(arm))[:, None, None]
        uncovered = differs & (common > common[0]) & ~hides & ~arm[0]
        changed = uncovered & (np.minimum.accumulate(gaps) < NEAR)
        mask = ndimage.binary_opening(changed.sum(axis=0) > 1, np.ones((2, 2)))
        if mask.sum() < self.least:
            return None
        after = changed[:, mask].argmax(axis=0)
        before = np.where(~differs[:, mask] & ~arm[:, mask] & (frames[:, 0] < after), frames[:, 0], 0).max(
            axis=0
        )
        met = np.where((frames[:, 0] >= before) & (frames[:, 0] <= after), gaps[:, mask], 1).argmin(axis=0)
        later = met > (self.left if way > 0 else -1)  # before that, it was the fingers themselves
        if later.sum() < self.least:
            return None
        frame = int(np.sort(met[later])[int(self.least / 2)])
        mask[mask] = later & (met <= frame + 1) & (gaps[frame][mask] < NEAR)
        return Change(frame if way > 0 else len(arm) - 1 - frame, mask)

    def pattern(self, place: np.ndarray, before: int, mask: np.ndarray | None) -> Pattern:
        """What lies at `place` until the frame `before`: the pixels of a `mask`, or else what stands out.

        A camera's place may be some centimetres off, so the pattern is centred on what it shows.
        """
        free, pose = ~self.arm[: before + 1], self.view.pose[0].numpy()
        frames = torch.from_numpy(free.argmax(axis=0)).expand(1, 3, -1, -1)
        view = self.view.take(np.array([0]))._replace(pictures=self.view.pictures.gather(0, frames))
        cut, length = partial(cut_pattern, view, free.any(axis=0)), self.video.arm.length
        if mask is not None and mask.any():
            way = pose[:3, :3] @ self.video.rays[mask].mean(axis=0)
            return cut(pose[:3, 3] + way * (place[2] - pose[2, 3]) / min(way[2], -0.1), length)
        offsets = [np.array([x, y, 0]) for x, y in product(SEARCH, repeat=2)]
        found = [(cut(place + offset * length, length), lengths(offset)) for offset in offsets]
        return max(found, key=lambda it: it[0].strength * np.exp(-((it[1] / SEARCH[-1]) ** 2) / 2))[0]


class Touches:
    """What the fixed cameras among the `videos` show of that."""

    def __init__(self, videos: Sequence[Video]) -> None:
        self.arm = videos[0].arm
        self.steps = np.union1d(spread_out(self.arm.keyframes, FRAMES), [0, len(self.arm.frames) - 1])
        fixed = {i: it for i, it in enumerate(videos) if it.calibration and not it.rides}
        self.films = {number: Film(video, self.steps) for number, video in fixed.items()}

    @cached_property
    def changes(self) -> dict[int, Change]:
        """The first, in each camera that sees one."""
        return {number: it for number, film in self.films.items() if (it := film.change(1))}

    def contact(self, grasps: Sequence[Grasp]) -> Grasp | None:
        """The steps in which a hand moves something; or, if nothing is seen to, that of its goal.

        That is one of the `grasps` if the fingers close there.
        """
        if not self.films:
            return None
        hands = self.arm.hands
        ways = lengths(hands - hands[0])
        hand = int(ways.max(axis=0).argmax())
        if not self.changes:
            returns = ways[-1, hand] < ways[:, hand].max() / 2
            return Grasp(step := int(ways[:, hand].argmax()) if returns else len(ways) - 1, step, hand)
        start = max(int(np.mean([self.steps[it.frame] for it in self.changes.values()])), 1)
        for grasp in sorted(it for it in grasps if it.start >= start - 1):
            path = hands[start : grasp.stop + 1, grasp.hand]
            ways = lengths(path - path[0]) / self.arm.length
            if ways[: grasp.start - start + 2].max() < NEAR < 2 * ways.max():
                return grasp
        ends = [self.steps[it.frame] for film in self.films.values() if (it := film.change(-1))]
        stop = max([start + 1, *ends]) if ends else len(hands) - 1
        has_left = lengths(hands[min(stop, len(hands) - 1), hand] - hands[-1, hand]) > NEAR * self.arm.length
        return Grasp(start, int(stop) if has_left else len(hands), hand)

    def thing(self, contact: Grasp) -> Fixture | None:
        """What a hand comes to at a `contact`'s start."""
        masks = {number: change.mask for number, change in self.changes.items()}
        return self._at(contact.start, contact, masks)

    def _at(self, step: int, grasp: Grasp, masks: dict[int, np.ndarray]) -> Fixture | None:
        """What lies, before a `grasp`, where its hand is at `step`; if that stands out."""
        place = self.arm.hands[min(step, len(self.arm.hands) - 1), grasp.hand]
        before = max(int(self.steps.searchsorted(grasp.start)) - 1, 0)
        found = {
            number: film.pattern(place, before, masks.get(number)) for number, film in self.films.items()
        }
        found = {number: it for number, it in found.items() if it.strength > DISTINCT}
        return Fixture(place, step, found) if found else None

    def goal(self, grasp: Grasp) -> Fixture | None:
        """What a thing is brought to, if it goes far."""
        path = self.arm.hands[grasp.start : grasp.stop + 1, grasp.hand]
        if lengths(path[-1] - path[0]) < APART * self.arm.length:
            return None
        return self._at(grasp.stop, grasp, {})


def _differs(logs: np.ndarray) -> np.ndarray:
    """(frames, height, width): where the `logs` of colours differ from the first by more than shade."""
    brighter = (gaps := logs - logs[0]).mean(axis=1)
    return np.asarray((abs(gaps - brighter[:, None]).max(axis=1) > CHANGED) | (abs(brighter) > SHADOW))
