"""What is believed of each thing's pose, and how the cameras' candidates change that.

A belief stands while its thing is hidden. It is refined by good views, and replaced once it is refuted.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.scene.rotations import size
from pidm_agents.scene.vision.camera import Camera
from pidm_agents.scene.vision.detection import PEAKS, Candidates, Detector
from pidm_agents.scene.vision.patterns import Patterns
from pidm_agents.scene.vision.pinhole import View
from pidm_agents.scene.vision.shapes import CELLS

FOUND, SURE = 0.45, 0.6  # the match that finds a thing; and that moves it from where it cannot be seen
PART = 0.2  # of a silhouette: the least that must show
GONE = 0.6  # of a silhouette: this much background refutes a belief
PATIENCE = 6  # looks of that, after which a thing is missing
NEAR = 0.24  # of an arm's length: from further than this, a camera on the arm counts for less
SETTLING = 0.4  # the share of a held thing's slip that one look takes up
FAR = 0.25  # of an arm's length: what lies further than this from all that was shown is more likely clutter
PARALLAX = 0.015  # of an arm's length: cameras whose places differ less show no height
RAISED = 0.04  # of an arm's length: a smaller change of height is taken for an error


class Belief(NamedTuple):
    """Each is (N, things, something), and all zeros at first."""

    pose: Tensor  # x, y, z and the heading
    weight: Tensor  # of the views that it rests on; 0 while the thing has not been found
    rise: Tensor  # of the plane on which the thing lies, from the demonstrated one
    doubt: Tensor  # steps for which its place has been seen to be empty
    dropped: Tensor  # 1 once it was seen elsewhere than in the hand that should hold it
    slip: Tensor  # (2) from where it was shown in the hand that holds it, along its own axes
    decoys: Tensor  # (x, y) of what each camera saw of look-alikes, while it also saw the thing

    def of(self, things: slice) -> "Belief":
        """For some of the things."""
        return Belief(*(part[:, things] for part in self))


class Measurement(NamedTuple):
    """One camera's choice for each thing. Each is (N, things, something)."""

    pose: Tensor
    weight: Tensor  # 0 if it has none
    moved: Tensor  # 1 if that is not where the thing was believed to be
    refuted: Tensor  # 1 if that place is empty
    slope: Tensor  # (2) how far the position goes sideways along its ray, for each unit of height
    rise: Tensor  # by the camera's depth; 0 without
    slip: Tensor  # (2) of a thing in the camera's own hand, from where it was believed to be
    decoys: Tensor


class Tracker(BufferModule):
    """Its memory is a `Belief`."""

    start: Tensor  # (things, 4) their demonstrated poses
    alike: Tensor  # (things, things) 1 for two whose colours do not tell them apart
    length: Tensor  # (1,) of the arm
    depth_scale: (
        Tensor  # (cameras, things) a depth picture's value at a thing, per unit of its distance; or 0
    )

    def __init__(self, cameras: int) -> None:
        super().__init__(*Tracker.__annotations__)
        self.detector, self.patterns = Detector(), Patterns()
        self.cameras = cast(list[Camera], nn.ModuleList(Camera() for _ in range(cameras)))
        self.sizes = [4, 1, 1, 1, 1, 2, 2 * PEAKS * cameras]

    @property
    def coloured(self) -> int:
        """How many of the things, which come first, the `detector` finds. The others have `patterns`."""
        return len(self.detector.cell)

    @property
    def width(self) -> int:
        """Of its memory."""
        return len(self.start) * sum(self.sizes)

    def holes(self) -> np.ndarray:
        """(things,) the height of each that is hollow, and else 0."""
        shapes = zip(self.detector.footprint, self.detector.height.tolist(), strict=True)
        depths = [height * bool(footprint[CELLS // 2, CELLS // 2] < 0.5) for footprint, height in shapes]
        return np.pad(depths, (0, len(self.start) - len(depths)))

    def read(self, memory: Tensor) -> Belief:
        """From (N, `width`) numbers."""
        return Belief(
            *memory.reshape(-1, len(self.start), sum(self.sizes)).split_with_sizes(self.sizes, dim=2)
        )

    def carried(self, belief: Belief, held: Tensor, in_hand: Tensor) -> tuple[Belief, Tensor]:
        """With the poses `in_hand` for the (N, things, 1) that should be `held`; and which still are."""
        holding = (held > 0) & (belief.dropped == 0)
        slip = belief.slip * holding
        in_hand = in_hand + pad(_turned(slip, in_hand[..., 3:]), (0, 2))
        pose = torch.where(holding, in_hand, torch.where(belief.weight > 0, belief.pose, self.start))
        weight = torch.where(holding, 1e-9, belief.weight)
        return belief._replace(pose=pose, weight=weight, dropped=belief.dropped * held, slip=slip), holding

    def forward(self, views: Sequence[View | None], trusted: Tensor, belief: Belief, held: Tensor) -> Belief:
        """The `belief` after those `views` that are `trusted`, which is (N, cameras)."""
        count, parts = self.coloured, []
        if count:
            parts.append(self._by_colours(views, trusted, belief.of(slice(count)), held[:, :count]))
        if count < len(self.start):
            own, free = belief.of(slice(count, None)), ~held[:, count:]
            place, match = self.patterns(views, trusted, own.pose[..., :3], own.weight)
            pose = torch.where(free, torch.cat([place, own.pose[..., 3:]], dim=2), own.pose)
            parts.append(own._replace(pose=pose, weight=torch.where(free, match, own.weight)))
        return Belief(*(torch.cat(each, dim=1) for each in zip(*parts, strict=True)))

    def _by_colours(
        self, views: Sequence[View | None], trusted: Tensor, belief: Belief, held: Tensor
    ) -> Belief:
        pose, dropped = belief.pose, belief.dropped
        decoys = belief.decoys.split(2 * PEAKS, dim=2)
        found = [
            self.measure(number, view, belief._replace(decoys=decoys[number]), held)
            for number, view in enumerate(views)
            if view is not None
        ]
        used = [number for number, view in enumerate(views) if view is not None]
        every = Measurement(*(torch.stack(parts, dim=2) for parts in zip(*found, strict=True)))
        trust = trusted[:, None, used, None]
        weights = every.weight * trust
        estimate, rise = self._fused(every, weights, belief.rise[..., None])

        # A camera that still sees the thing at its place overrules one that sees it elsewhere.
        staying = weights * (1 - every.moved)
        moves = (weights.sum(dim=2) > 0) & ((staying.sum(dim=2) == 0) | (rise != 0))
        weights = torch.where(moves[:, :, None], weights, staying)
        weight = weights.sum(dim=2)
        estimate = (estimate * weights).sum(dim=2) / (weight + 1e-30)
        before = belief.weight * ~moves
        worse = (4 * weight / (before + 1e-30)).clamp_max(
            1
        ) ** 2  # many poor views must not outweigh a good one
        pose = pose + (estimate - pose) * worse * weight / (weight + before + 1e-30)
        refuted = ((every.refuted * trust).sum(dim=2) > 0) & (weight == 0) & ~held
        doubt = (belief.doubt + refuted) * (weight == 0) * ~held
        decoys = tuple(found[used.index(i)].decoys if i in used else it for i, it in enumerate(decoys))
        weight = torch.maximum(before, torch.minimum(before + weight, 4 * weight))
        slip = belief.slip + SETTLING * _turned((every.slip * trust).sum(dim=2), -pose[..., 3:])
        dropped = dropped + (held & moves)
        return Belief(pose, weight, belief.rise + rise, doubt, dropped, slip, torch.cat(decoys, dim=2))

    def measure(self, number: int, view: View, belief: Belief, held: Tensor) -> Measurement:
        """What the `number`-th camera sees. `belief` has its own decoys."""
        camera, detector, known = self.cameras[number], self.detector, belief.weight > 0
        bias, origin = camera.correction(view), view.pose[:, None, :3, 3]
        guess, seated = belief.pose - bias, torch.zeros_like(held)
        if camera.mount:
            in_view, seated = camera.seated(view, belief.pose[..., :3], 2 * detector.radius[:, None])
            seated = seated & held
            guess = torch.where(seated, torch.cat([in_view, guess[..., 3:]], dim=2), guess)
        level = detector.home[:, 2:] + belief.rise
        found = detector(view._replace(pictures=view.pictures[:, :3]), camera.evidence, guess[..., :3], level)
        radius, places = detector.radius[:, None, None], found.place[..., :2]

        # What lies along the ray through a thing's believed place is that thing, if it is held or raised.
        scale = (level - origin[..., 2:]) / (guess[..., 2:3] - origin[..., 2:]).clamp_max(-1e-9)
        behind = origin[..., :2] + (guess[..., :2] - origin[..., :2]) * scale
        away = torch.where(
            self._is_guess, size(places - guess[:, :, None, :2]), size(places - behind[:, :, None])
        )
        is_near = (away < radius * (0.7 + 2.3 * held[..., None])) & known[..., None]
        is_near = is_near & (self._is_guess | ~held[..., None] | (scale[..., None] < 1.5))
        is_decoy = (
            size(places[:, :, :, None] - belief.decoys.view(-1, len(radius), 1, PEAKS, 2)).amin(dim=3)
            < 1.5 * radius
        )
        refuted = (found.absent[:, :, 0] > GONE) & known
        stays = (found.match * (is_near & (found.visible > PART))).amax(dim=2, keepdim=True)
        needed = torch.where((~known | (refuted & ~held))[..., None], FOUND, (stays + 0.2).clamp_min(SURE))
        value = found.match - 3 * (self._rivals(found) - found.match - 0.05).clamp_min(0)
        allowed = (is_near & ~held[..., None] & (found.match > FOUND * 0.7)) | (
            ~is_near
            & ~is_decoy
            & (value > needed)
            & ~self._taken(places, behind, known)
            & (found.visible > PART * (1 + 2 * known[..., None]))
            & ~(self._is_guess & held[..., None])
        )
        value = (
            value
            + 0.3 * found.visible.clamp_max(0.8)
            + is_near * (0.15 + 0.1 * self._is_guess)
            - 0.1 * away / self.length
            - (size(places[..., None, :] - self.start[:, :2]).amin(dim=3) / self.length - FAR).clamp(0, 0.25)
        )
        best, chosen = self._assigned(torch.where(allowed & (found.visible > PART), value, 0), places)

        def pick(values: Tensor) -> Tensor:
            return (values * chosen).sum(dim=2)

        place, moved = pick(found.place), pick((~is_near).float())
        # A peak behind a raised thing is brought back along its ray.
        place = torch.where((best > 0) & (moved == 0), self._at_level(place, origin, guess[..., 2:3]), place)
        turn, period = pick(found.heading) - guess[..., 3:], detector.period[:, None]
        turn = (turn - period * (turn / (period + 1e-9)).round()) * (period > 0)
        pose = torch.cat([place, guess[..., 3:] + turn], dim=2) + bias
        offset = place - origin
        sharpness = (view.lens[:, None, :1] * self.length / size(offset)).square()
        if camera.mount:  # from afar, it multiplies the errors of the arm's joints
            sharpness = sharpness * (NEAR * self.length / size(offset)).clamp_max(1) ** 8
        weight = (best > 0) * sharpness * (pick(found.visible).clamp_max(0.96) / 0.96) ** 10
        others = torch.where(
            (found.match > FOUND * 0.7) & (size(places - place[:, :, None, :2]) > 2 * radius), places, 0
        )
        confirmed = (best > 0) & (pick(found.visible) > 0.7)
        decoys = torch.where(confirmed, others[:, :, 1:].flatten(2), belief.decoys)
        slope = offset[..., :2] / offset[..., 2:].clamp_max(-1e-9)
        rise = self._by_depth(number, view, place) * (best > 0)
        seated = seated & (found.match[:, :, 0] > FOUND) & (found.visible[:, :, 0] > 2 * PART)
        slip = (places[:, :, 0] - guess[..., :2]) * seated
        return Measurement(pose, weight, moved * (best > 0), refuted.float(), slope, rise, slip, decoys)

    def depths(self, view: View, places: Tensor) -> Tensor:
        """(N, things, 1) the value of a `view`'s fourth channel at `places`, per unit of their depth."""
        values = view._replace(pictures=view.pictures[:, 3:]).sample(places.transpose(1, 2))[0]
        return values.transpose(1, 2) / ((places - view.pose[:, None, :3, 3]) @ view.pose[:, :3, 2:3])

    def _by_depth(self, number: int, view: View, places: Tensor) -> Tensor:
        if view.pictures.shape[1] < 4:
            return 0 * places[..., :1]
        ratio, usual = self.depths(view, places), self.depth_scale[number, :, None]
        drop = places[..., 2:] - view.pose[:, None, 2:3, 3]
        return drop * (ratio / (usual + 1e-30) - 1) * ((ratio > usual / 2) & (ratio < 2 * usual))

    def _fused(self, every: Measurement, weights: Tensor, risen: Tensor) -> tuple[Tensor, Tensor]:
        """The cameras' poses at the height on which they agree, and how far that is above their plane.

        That has `risen` already, which is undone if they agree on the demonstrated height.
        """
        clear = (weights > 1).float() * (
            (every.pose[..., 2:3] - every.pose[:, :, :1, 2:3]).abs() < 0.01 * self.length
        )
        count = clear.sum(dim=2, keepdim=True) + 1e-9
        gaps, slopes = (
            clear * (it - (it * clear).sum(dim=2, keepdim=True) / count)
            for it in (every.pose[..., :2], every.slope)
        )
        rise = -(gaps * slopes).sum(dim=(2, 3), keepdim=True) / (
            slopes.square().sum(dim=(2, 3), keepdim=True) + 0.01
        )
        left, parallax = (
            it.square().sum(dim=(2, 3), keepdim=True).sqrt() for it in (gaps + rise * slopes, rise * slopes)
        )
        is_plain = (left < 0.2 * parallax) & (parallax > PARALLAX * self.length)
        sensed = clear * (every.rise != 0)
        sensing = sensed.sum(dim=2, keepdim=True)
        rise = torch.where(
            sensing > 0, (every.rise * sensed).sum(dim=2, keepdim=True) / (sensing + 1e-9), rise
        )
        is_change = (is_plain | (sensing > 0)) & (rise.abs() > RAISED * self.length)
        is_back = (risen + rise).abs() < RAISED * self.length / 2
        rise = torch.where(is_back, -risen, rise * is_change * (rise.abs() < 0.3 * self.length))
        steps = torch.cat([every.slope, 1 + 0 * every.rise, 0 * every.rise], dim=3)
        return every.pose + rise * steps, rise[:, :, 0]

    def _rivals(self, found: Candidates) -> Tensor:
        """For each candidate, the best match of a look-alike at the same place."""
        places, matches = found.place[..., :2].flatten(1, 2), (found.match * (found.visible > 0.7)).flatten(1)
        same = size(places[:, :, None] - places[:, None])[..., 0] < self._rivalry
        return (same * matches[:, None]).amax(dim=2).view(found.match.shape)

    def _taken(self, places: Tensor, believed: Tensor, known: Tensor) -> Tensor:
        """Whether a look-alike is believed to be at each candidate's place."""
        gaps = size(places[:, :, :, None] - believed[:, None, None])[..., 0]
        near = gaps < 2 * self.detector.radius * self.alike[:, None] * known[:, None, None, :, 0]
        return near.any(dim=3, keepdim=True)

    def _assigned(self, values: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """Each thing's best value, and a 1 for that candidate. No two look-alikes take the same."""
        bests, chosen = [], []
        for thing, radius in enumerate(self.detector.radius):
            best, index = values[:, thing].max(dim=1)
            own = (index[:, None] == torch.arange(PEAKS + 1, device=index.device)[:, None]).float()
            if self.has_look_alikes:
                gaps = size(places - (places[:, thing] * own).sum(dim=1)[:, None, None])
                values = values * (
                    gaps >= radius * self.alike[thing, :, None, None] * (best > 0)[:, None, None]
                )
            bests.append(best)
            chosen.append(own)
        return torch.stack(bests, dim=1), torch.stack(chosen, dim=1)

    @staticmethod
    def _at_level(place: Tensor, origin: Tensor, level: Tensor) -> Tensor:
        return origin + (place - origin) * (level - origin[..., 2:]) / (place - origin)[..., 2:].clamp_max(
            -1e-9
        )

    @derived
    def has_look_alikes(self) -> bool:
        """Whether any two things are."""
        return bool(self.alike.any())

    @derived
    def _is_guess(self) -> Tensor:
        return torch.arange(PEAKS + 1, device=self.start.device)[:, None] == 0

    @derived
    def _rivalry(self) -> Tensor:
        """(all candidates, all candidates): how near two must be to be rivals."""
        reach = self.alike * self.detector.radius
        return reach.repeat_interleave(PEAKS + 1, dim=0).repeat_interleave(PEAKS + 1, dim=1)


def _turned(vectors: Tensor, angles: Tensor) -> Tensor:
    """(..., 2) `vectors` after turns by (..., 1) `angles`."""
    x, y = vectors.split(1, dim=-1)
    return angles.cos() * vectors + angles.sin() * torch.cat([-y, x], dim=-1)
