"""What happens in a filmed demonstration: which things the hands carry, when, and what they are put on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pidm_agents.data.dataset import spread_out
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.grasps import Grasp
from pidm_agents.scene.vision.segmentation import Cutout, cut_out, shows
from pidm_agents.scene.vision.shapes import Outline, Shape, fit_shape
from pidm_agents.scene.vision.video import Arm, Video

# Shares of an arm's length:
CARRIED = 0.06  # the least way that a closed hand goes with a thing
SAME = 0.05  # a hand that closes this near to a thing's outline takes that thing
PASSED = 0.15  # the same for one that another hand holds
RAISED = 0.025  # what is let go this much higher than it stood is on something of that height


@dataclass(eq=False)
class Thing:
    """An object or a goal. A hand first comes to it at step `met`, and is then at the `place`."""

    cutouts: dict[int, Cutout]  # by camera
    place: np.ndarray
    met: int
    is_carried: bool
    shape: Shape = field(init=False)

    @property
    def radius(self) -> float:
        """As the cameras see it."""
        return float(np.mean([cutout.radius for cutout in self.cutouts.values()]))


class Carrying(NamedTuple):
    """A `grasp` that holds the `thing` with this number."""

    grasp: Grasp
    thing: int


def find_things(
    videos: Sequence[Video], options: Sequence[list[Grasp]]
) -> tuple[list[Thing], list[Carrying]]:
    """The objects, and then their goals. Of the `options`, it takes the grasps that carry furthest."""
    arm = videos[0].arm
    things, carries = max(
        (_carried(videos, grasps) for grasps in options),
        key=lambda it: sum(_way(arm, c.grasp) for c in it[1]),
    )
    for number, thing in enumerate(things):
        grasp = next(carry.grasp for carry in carries if carry.thing == number)
        _fit(videos, thing, thing.place[2], 0.5, None, facing := arm.heading(grasp.start, grasp.hand))
        # It is gripped at its middle or higher up. An arm often stands on the same table, whose z is then 0.
        if 0.55 < (share := thing.place[2] / (thing.shape.height + 1e-30)) < 1.2:
            _fit(videos, thing, thing.place[2], min(share, 0.8), None, facing)
    busy, moved = _busy(arm, carries), len(things)
    for grasp, number in carries:
        if grasp.stop >= len(busy) - 1 or any(
            c.thing == number and c.grasp.start < grasp.stop < c.grasp.stop for c in carries
        ):
            continue
        own, starts = (
            things[number].shape,
            np.array([np.r_[it.shape.places[0], it.shape.level] for it in things]),
        )
        places = paths(arm, carries, starts)[grasp.stop]
        gaps = lengths((places - (at := arm.hands[grasp.stop, grasp.hand]))[:, :2]) - [
            it.radius for it in things
        ]
        if (np.delete(gaps, number) < 0).any():  # it is put on a thing that is known
            continue
        table, raised = own.level - own.height / 2, max(at[2] - things[number].place[2], 0)
        column = np.linspace([*at[:2], table], [*at[:2], table + raised], 3)
        if cutouts := _cutouts(videos, column, grasp.stop, busy):
            goal = Thing(cutouts, at, grasp.stop, False)
            _fit(videos, goal, table, 0, raised * (raised > RAISED * arm.length))
            others = [it.shape.places[0] for it in things[moved:]]
            things += [goal] * all(lengths(goal.shape.places[0] - it) > goal.radius / 2 for it in others)
    return things, carries


def paths(arm: Arm, carries: Sequence[Carrying], starts: np.ndarray) -> np.ndarray:
    """(steps, things, 3 or 4) for things that begin at `starts`, and go with the hands that hold them.

    A fourth number is a heading.
    """
    found = np.tile(starts, (len(arm.frames), 1, 1))
    for (start, stop, hand), thing in sorted(carries):
        frames = arm.frames[start : stop + 1, hand - arm.count]
        moves = frames @ np.linalg.inv(frames[0])
        turns = np.unwrap(np.arctan2(moves[:, 1, 0] - moves[:, 0, 1], moves[:, 0, 0] + moves[:, 1, 1]))
        places = moves[:, :3] @ np.r_[found[start, thing, :3], 1]
        own = np.c_[places, found[start, thing, -1] + turns][:, : starts.shape[1]]
        found[start:, thing] = own[np.minimum(np.arange(len(found) - start), len(own) - 1)]
    return found


def grasped(
    arm: Arm, carries: Sequence[Carrying], grasp: Grasp, starts: np.ndarray, radii: np.ndarray
) -> int | None:
    """The thing that a `grasp` takes after the earlier `carries`, if it is among those with `starts`."""
    if not len(starts):
        return None
    gaps = (
        lengths(paths(arm, carries, starts)[grasp.start, :, :3] - arm.hands[grasp.start, grasp.hand]) - radii
    )
    held = [thing for earlier, thing in carries if earlier.stop >= grasp.start]
    gaps /= arm.length * np.where(np.isin(range(len(gaps)), held), PASSED, SAME)
    return int(gaps.argmin()) if gaps.min() < 1 else None


def _carried(videos: Sequence[Video], grasps: list[Grasp]) -> tuple[list[Thing], list[Carrying]]:
    arm, things, carries = videos[0].arm, list[Thing](), list[Carrying]()
    for grasp in sorted(grasps):
        starts, radii = np.array([it.place for it in things]), np.array([it.radius for it in things])
        if (known := grasped(arm, carries, grasp, starts, radii)) is not None:
            carries.append(Carrying(grasp, known))
        elif _way(arm, grasp) > CARRIED * arm.length:
            place = arm.hands[grasp.start, grasp.hand]
            cutouts = _cutouts(videos, place[None], grasp.start, _busy(arm, carries))
            if sum(_goes_along(videos[camera], cutout, grasp) for camera, cutout in cutouts.items()) > 0:
                carries.append(Carrying(grasp, len(things)))
                things.append(Thing(cutouts, place, grasp.start, True))
    return things, carries


def _goes_along(video: Video, cutout: Cutout, grasp: Grasp) -> float:
    """Above 0 if the thing stays at the hand, or is gone from its place once the hand has left."""
    path = video.arm.hands[grasp.start : grasp.stop + 1, grasp.hand]
    if video.rides:  # what is held keeps still in a wrist camera's picture
        steps = np.linspace(len(path) // 10, len(path) - 1, 8).astype(int)
        in_hand = shows(video, cutout, path[steps], grasp.start + steps, 2.5)[0]
        least, most = np.quantile(in_hand, [0.2, 0.8])
        return float(least > max(0.7 * most, 0.01)) - 0.5
    ways = lengths(path - path[0])
    steps = spread_out(np.flatnonzero(ways > ways.max() / 2), 8)
    in_hand = shows(video, cutout, path[steps], grasp.start + steps)[0]
    there, gone = shows(video, cutout, path[0 * steps], grasp.start + steps)
    if (there + gone)[-3:].max() < 0.25:  # the arm hides the place
        return float(np.mean(in_hand > 0.1) - 0.5) / 2
    return float((gone - 3 * there)[-3:].sum() / (gone + there + 1e-9)[-3:].sum())


def _cutouts(videos: Sequence[Video], place: np.ndarray, before: int, busy: np.ndarray) -> dict[int, Cutout]:
    """Those of all cameras, less any of another size than the most complete one."""
    found = {i: it for i, video in enumerate(videos) if (it := cut_out(video, place, before, busy))}
    best = max(found.values(), key=lambda it: it.whole, default=None)
    return {i: it for i, it in found.items() if best and 0.5 < it.radius / best.radius < 2}


def _fit(
    videos: Sequence[Video],
    thing: Thing,
    level: float,
    share: float,
    height: float | None,
    facing: float | None = None,
) -> None:
    outlines = [Outline(cutout, videos[camera].rays) for camera, cutout in thing.cutouts.items()]
    thing.shape = fit_shape(outlines, level, share, height, facing)


def _way(arm: Arm, grasp: Grasp) -> float:
    path = arm.hands[grasp.start : grasp.stop + 1, grasp.hand]
    return float(lengths(path - path[0]).max())


def _busy(arm: Arm, carries: Sequence[Carrying]) -> np.ndarray:
    busy = np.zeros(arm.hands.shape[:2], bool)
    for (start, stop, hand), _ in carries:
        busy[start : stop + 1, hand] = True
    return busy
