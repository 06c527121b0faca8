"""What happens in one demonstration: which points the hand moves, when, and what they are brought to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MOVED, STILL = 0.03, 0.015  # of the reach: a point that goes this far was moved, and within this it rests
NEAR = 0.6  # of the reach: the furthest that a goal lies from what is brought to it


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    return np.linalg.norm(vectors, axis=-1)


@dataclass(frozen=True)
class Carry:
    """`point` moves from step `start` to step `stop`: it is carried, pushed or pulled."""

    point: int
    start: int
    stop: int


class Contacts:
    """`paths` is (steps, points, axes), with the hand first. `reach` is the size of a usual hand's path.

    Every distance here is a share of the reach, so no unit is assumed.
    """

    def __init__(self, paths: np.ndarray, reach: float) -> None:
        self.paths, self.reach = _bridged(paths), reach
        self.hand = self.paths[:, 0]
        self.present = [p for p in range(1, paths.shape[1]) if paths[:, p].any()]
        found = (self._carry(point) for point in self.present)
        self.carries = sorted((carry for carry in found if carry), key=lambda carry: carry.start)
        self.resting = [p for p in self.present if p not in [carry.point for carry in self.carries]]

    @cached_property
    def deliveries(self) -> list[Carry]:
        """The carries that have an end of their own, unlike a tool's; or else the hand's whole path."""
        last = [c for c in self.carries if not any(c.start < other.start < c.stop for other in self.carries)]
        return last or [Carry(0, 0, len(self.hand) - 1)]

    @property
    def visits(self) -> list[tuple[int, int]]:
        """Resting points that the empty hand goes right to, as a button or a waypoint, each with the step."""
        arrivals = [(point, *self.arrival(Carry(0, 0, 0), point)) for point in self.resting]
        return [
            (point, step)
            for point, step, gap in arrivals
            if gap < 2 * MOVED * self.reach and not any(c.start <= step <= c.stop for c in self.carries)
        ]

    def arrival(self, carry: Carry, goal: int, slack: float = 1) -> tuple[int, float]:
        """When a carried point first comes as near to `goal` as it ever does, and how near that is.

        It counts as near within `slack` times `STILL`.
        """
        gaps = lengths(self.paths[carry.start :, carry.point] - self.paths[carry.start :, goal])
        return carry.start + max(int(np.argmax(gaps <= gaps.min() + slack * STILL * self.reach)), 1), float(
            gaps.min()
        )

    def goal(self, carry: Carry) -> int | None:
        """The point that `carry` comes nearest to, of those that it approaches and that rest meanwhile."""
        idle = [c.point for c in self.carries if c.stop <= carry.start or c.start > carry.stop]
        start = self.paths[carry.start]
        gaps = {goal: self.arrival(carry, goal)[1] for goal in self.resting + idle}
        near = [
            goal
            for goal, gap in gaps.items()
            if gap < min(NEAR * self.reach, lengths(start[carry.point] - start[goal]) - STILL * self.reach)
        ]
        return min(near, key=gaps.__getitem__, default=None)

    def last_attempt(self) -> int:
        """The step from which the demonstration shows no dropping of its only object, near where that lay."""
        if len(self.carries) != 1:
            return 0
        (carry,) = self.carries
        path = self.paths[:, carry.point]
        gaps, left = lengths(path - self.hand), lengths(path - path[carry.stop])
        steps = np.arange(carry.start, carry.stop)
        apart = steps[gaps[steps] > gaps[carry.start] + 0.1 * self.reach]
        if not len(apart) or apart[-1] == steps[-1] or left[apart[-1]] < left[carry.start] / 2:
            return 0
        last = np.split(apart, np.flatnonzero(np.diff(apart) > 1) + 1)[-1]
        return int(last[gaps[last].argmax()])

    def _carry(self, point: int) -> Carry | None:
        path, gaps = self.paths[:, point], lengths(self.paths[:, point] - self.hand)
        near = int(np.argmax(gaps <= (gaps[0] + gaps.min()) / 2))  # before this, it may settle by itself
        noise = 2 * np.quantile(lengths(np.diff(path, 2, axis=0)), 0.25) if len(path) > 8 else 0
        away = lengths(path[near:] - path[near])
        if away.max() <= MOVED * self.reach + 2 * noise:
            return None
        still = min(STILL * self.reach + noise, away.max() / 2.5)
        moving = np.flatnonzero(lengths(path - path[-1]) > still)
        start, stop = max(near + int(np.argmax(away > still)) - 1, 1), int(moving.max(initial=0)) + 1
        return Carry(point, start, stop) if start < stop else None


def with_every_carry(demos: list[Contacts]) -> list[int]:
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


def _bridged(paths: np.ndarray) -> np.ndarray:
    """A point that is absent, as all zeros, stays where it was last seen, or will be first."""
    seen = (lengths(paths) > 0) | (np.arange(paths.shape[1]) == 0)
    steps = np.maximum.accumulate(np.where(seen, np.arange(len(paths))[:, None], seen.argmax(axis=0)), axis=0)
    return np.take_along_axis(paths, steps[:, :, None], axis=0)
