"""What happens in one demonstration: which points the hands move, when, and what they are brought to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.signal import find_peaks

# Distances are shares of the reach.
MOVED, STILL = 0.03, 0.015  # a point that goes this far was moved, and within this it rests
APART = 0.1  # a hand that has gone this far from an object has left it
NEAR, ON = 0.6, 0.15  # the furthest that a goal lies from what is brought to it; and one that is moved too


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    return np.linalg.norm(vectors, axis=-1)


@dataclass(frozen=True)
class Carry:
    """`hand` moves `point` from step `start` to step `stop`: it is carried, pushed or pulled."""

    point: int
    start: int
    stop: int
    hand: int = 0


class Contacts:
    """`paths` is (steps, points, axes), with the `hands` first. `reach` is the size of a usual hand's path.

    Every distance here is a share of the reach, so no unit is assumed.
    """

    def __init__(self, paths: np.ndarray, reach: float, hands: int = 1) -> None:
        self.paths, self.reach, self.hands = bridged(paths, hands), reach, hands
        self.hand = self.paths[:, 0]
        self.present = [p for p in range(hands, paths.shape[1]) if paths[:, p].any()]
        found = (carry for p in self.present for hand in range(hands) for carry in self._carries(p, hand))
        self.carries = sorted(found, key=lambda carry: carry.start)
        self.resting = [p for p in self.present if p not in [carry.point for carry in self.carries]]

    @cached_property
    def deliveries(self) -> list[Carry]:
        """The carries that have an end of their own, unlike a tool's; or else each hand's whole path."""
        last = [
            carry
            for carry in self.carries
            if not any(carry.start < c.start < carry.stop and c.hand == carry.hand for c in self.carries)
        ]
        return last or [Carry(hand, 0, len(self.hand) - 1, hand) for hand in range(self.hands)]

    @property
    def visits(self) -> list[tuple[int, int]]:
        """`visits_of` the first hand."""
        return self.visits_of(0)

    def visits_of(self, hand: int) -> list[tuple[int, int]]:
        """Resting points that the empty hand goes right to, as a button or a waypoint, each with the step."""
        arrivals = [(point, *self.arrival(Carry(hand, 0, 0), point)) for point in self.resting]
        return [
            (point, step)
            for point, step, gap in arrivals
            if gap < 2 * MOVED * self.reach and not any(c.start <= step <= c.stop for c in self.carries)
        ]

    def arrival(self, carry: Carry, goal: int, slack: float = 1) -> tuple[int, float]:
        """When a carried point first comes as near to `goal` as it gets, and how near that is.

        It counts as near within `slack` times `STILL`.
        """
        again = [c.start for c in self.carries if c.point in (carry.point, goal) and c.start > carry.stop]
        paths = self.paths[carry.start : min(again, default=None)]
        gaps = lengths(paths[:, carry.point] - paths[:, goal])
        first = int(np.argmax(gaps <= gaps.min() + slack * STILL * self.reach))
        return carry.start + max(first, 1), float(gaps.min())

    def goal(self, carry: Carry) -> int | None:
        """The point that `carry` is brought to, of those that it approaches and that rest meanwhile."""
        busy = {c.point for c in self.carries if c.stop > carry.start and c.start <= carry.stop}
        start, end = (lengths(self.paths[t] - self.paths[t, carry.point]) for t in (carry.start, carry.stop))
        gaps = {goal: self.arrival(carry, goal)[1] for goal in self.present if goal not in busy}
        near = [
            goal
            for goal, gap in gaps.items()
            if gap < min(NEAR * self.reach, start[goal] - STILL * self.reach)
            and (goal in self.resting or self._is_set_on(carry, goal))
        ]
        return min(near, key=lambda goal: gaps[goal] + end[goal], default=None)

    def last_attempt(self) -> int:
        """The step from which the demonstration shows no failed try at its first object.

        In one, the object is missed; or it is dropped, dragged or hardly moved, and much of its way remains.
        """
        skipped, apart = 0, APART * self.reach
        for first in self.carries[: not self.visits]:
            ways = lengths(self.paths[: first.start + 1, first.hand] - self.paths[first.start, first.hand])
            peaks = find_peaks(ways, prominence=apart)[0]
            skipped = int(
                peaks[np.minimum.accumulate(ways)[peaks] < min(apart, ways[0] - apart)].max(initial=0)
            )
        for carry, again in pairwise(self.carries):
            path, own = self.paths[:, carry.point], self.paths[:, carry.hand]
            gaps, tried = lengths(path - own), path[carry.start : carry.stop + 1]
            end = path[max(c.stop for c in self.carries if c.point == carry.point)]
            way, left = lengths(tried[-1] - tried[0]), lengths(end - tried[-1])
            dropped = gaps[carry.stop] > gaps[carry.start] + APART * self.reach
            dragged = lengths(np.diff(tried, axis=0)).sum() < 1.3 * way and way + left < 1.1 * lengths(
                end - tried[0]
            )
            failed = (dropped or dragged or way < ON * self.reach) and left > lengths(end - path[0]) / 3
            placed = any(
                lengths(self.paths[carry.stop, p] - tried[-1]) < ON * self.reach for p in self.resting
            )
            left_it = gaps[carry.stop : again.start + 1].max(initial=0) > gaps[carry.start] + 2 * apart
            if (again.point, again.hand) != (carry.point, carry.hand) or placed or not (failed and left_it):
                break
            skipped = carry.stop + int(gaps[carry.stop : again.start + 1].argmax())
        return skipped

    def _is_set_on(self, carry: Carry, goal: int) -> bool:
        """Whether it ends near to `goal` but for the axis, such as the height, along which it is furthest."""
        offset = np.sort(abs(self.paths[carry.stop, carry.point] - self.paths[carry.stop, goal]))
        return bool(lengths(offset[:-1]) < ON / 3 * self.reach and offset[-1] < 1.7 * ON * self.reach)

    def _carries(self, point: int, hand: int) -> list[Carry]:
        """A carry ends where the hand leaves its object at rest, and the next may begin when it is back."""
        path, own = self.paths[:, point], self.paths[:, hand]
        gaps, apart = lengths(path[:, None] - self.paths[:, : self.hands]), APART * self.reach
        peaks = find_peaks(gaps[:, hand], prominence=apart)[0].tolist()
        cuts = [
            peak
            for before, peak in pairwise([0, *peaks])
            if lengths(own[before:peak] - path[peak]).min() < gaps[peak, hand] - apart / 2
            and lengths(np.ptp(path[peak - 1 : peak + 2], axis=0)) < apart / 2
        ]
        # Of two hands, only the one that is about the nearest moves it.
        moves = np.diff(path, axis=0, prepend=path[:1]) * (gaps[:, [hand]] < gaps.min(1)[:, None] + apart / 2)
        noise = 2 * np.quantile(lengths(np.diff(path, 2, axis=0)), 0.25) if len(path) > 8 else 0
        spans = [
            (first, self._span(moves[first:end].cumsum(axis=0), gaps[first:end, hand], noise))
            for first, end in pairwise([0, *cuts, len(path)])
            if gaps[first:end, hand].min() < gaps[:, hand].min() + 2 * apart
        ]
        found = [Carry(point, first + span[0], first + span[1], hand) for first, span in spans if span]
        travel = sum(lengths(np.diff(path[carry.start : carry.stop + 1], axis=0)).sum() for carry in found)
        if len(found) > 2 and lengths(path[found[-1].stop] - path[found[0].start]) > 0.6 * travel:
            return [Carry(point, found[0].start, found[-1].stop, hand)]  # it is inched along
        return found

    def _span(self, path: np.ndarray, gaps: np.ndarray, noise: float) -> tuple[int, int] | None:
        """The steps between which an object moves along `path`, if it does, at these `gaps` from the hand."""
        near = int(np.argmax(gaps <= (gaps[0] + gaps.min()) / 2))  # before this, it may settle by itself
        away = lengths(path[near:] - path[near])
        if away.max() <= MOVED * self.reach + 2 * noise:
            return None
        still = min(STILL * self.reach + noise / 2, away.max() / 2.5)
        # A nudge, as by closing fingers, is no start: it must go on from there without a rest.
        gone = near + int(np.argmax(away > min(away.max() / 3, APART * self.reach + noise)))
        rests = np.flatnonzero(lengths(path[near + 8 : gone] - path[near : max(gone - 8, 0)]) < still / 3)
        rested = near + (int(rests[-1]) + 4 if len(rests) else 0)
        start = max(rested + int(np.argmax(lengths(path[rested:] - path[rested]) > still)) - 1, 1)
        stop = int(np.flatnonzero(lengths(path - path[-1]) > still).max(initial=0)) + 1
        return (start, stop) if start < stop else None


def with_every_carry(demos: Sequence[Contacts]) -> list[int]:
    """The numbers of all but those that end before they move an object, such as corrections."""
    moved, steps = [{carry.point for carry in demo.carries} for demo in demos], [len(d.hand) for d in demos]
    needed = {
        point: min(n for n, own in zip(steps, moved, strict=True) if point in own)
        for point in set().union(*moved)
    }
    return [
        number
        for number, own in enumerate(moved)
        if all(point in own or steps[number] > 0.7 * least for point, least in needed.items())
    ]


def reach_of(hands: list[np.ndarray]) -> float:
    """The mean diagonal of the boxes around these paths."""
    return float(np.mean([lengths(np.ptp(hand, axis=0)) for hand in hands]))


def bridged(paths: np.ndarray, hands: int = 1) -> np.ndarray:
    """A point that is absent, as all zeros, stays where it was last seen, or will be first."""
    seen = (lengths(paths) > 0) | (np.arange(paths.shape[1]) < hands)
    steps = np.maximum.accumulate(np.where(seen, np.arange(len(paths))[:, None], seen.argmax(axis=0)), axis=0)
    return np.take_along_axis(paths, steps[:, :, None], axis=0)
