"""How a demonstration handles each object: when the fingers close, how they hold it, or how it is pushed."""

from typing import NamedTuple

import numpy as np

from pidm_agents.scene.contacts import APART, MOVED, ON, STILL, Carry, Contacts, lengths

FLAT = np.array([1.0, 1, 0])  # the last axis points up
GRIPPING = 0.3  # of half its range: an action that changes this much has worked a gripper
LONGEST_DELAY, PAUSE = 6, 10  # steps


class Push(NamedTuple):
    """The steady part of a push."""

    ahead: np.ndarray  # (3,) its direction on the table, from the hand to the object
    arm: np.ndarray  # (3,) from the object to the hand
    speed: float  # a step's length
    steps: int  # for which the hand stayed at the object


class Handling(Contacts):
    """`poses` is (steps, points, 3, 4). `fingers` has the actions that move no hand, with a range of 2."""

    def __init__(self, poses: np.ndarray, fingers: np.ndarray, reach: float, hands: int) -> None:
        super().__init__(poses[..., 3], reach, hands)
        self.rotations, self.fingers = poses[..., :3], fingers

    def offsets(self, carry: Carry) -> np.ndarray:
        """(steps, 3) from the object to its hand."""
        return self.paths[:, carry.hand] - self.paths[:, carry.point]

    def tool(self, carry: Carry) -> Carry | None:
        """What the hand still holds when `carry` starts."""
        return next(
            (c for c in self.carries if c.hand == carry.hand and c.start < carry.start < c.stop), None
        )

    def free_from(self, carry: Carry) -> int:
        """When the hand had last finished with an object, or another hand began to bring this one."""
        earlier = [c for c in self.carries if c.start < carry.start]
        own = [c.stop for c in earlier if c.hand == carry.hand and c.stop <= carry.start]
        return min(max([0, *own, *(c.start for c in earlier if c.point == carry.point)]), carry.start - 1)

    def grasp(self, carry: Carry) -> int:
        """When the fingers last moved before `carry`, if that was near the object; or else its start."""
        first, hand = self.free_from(carry), self.paths[:, carry.hand]
        changed = abs(self.fingers[first : carry.start] - self.fingers[carry.start]) > GRIPPING
        grasp = first + 1 + int(np.flatnonzero(changed.any(axis=1)).max(initial=-1))
        return (
            grasp
            if changed.any() and lengths(hand[grasp] - hand[carry.start]) < self.reach / 2
            else carry.start
        )

    def last_attempt(self) -> int:
        """Also after a fumble: the fingers open and drop an object that has far to go, and take it again."""
        skipped = super().last_attempt()
        for carry in [c for c in self.carries if c.start > skipped][: self.hands == 1 and not self.visits]:
            path, steps = self.paths[:, carry.point], np.arange(carry.start + 1, carry.stop)
            closed, at_first = self.fingers[carry.start], self.fingers[self.grasp(carry) - 1]
            opened = steps[
                lengths(self.fingers[steps] - at_first) < lengths(closed - at_first) - 3 * GRIPPING
            ]
            left = (
                lengths(path[opened] - path[carry.stop]) > lengths(path[carry.start] - path[carry.stop]) / 2
            )
            fallen = np.maximum.accumulate(path[carry.start :, 2])[opened - carry.start] - path[opened, 2]
            if (dropped := opened[left & (fallen > 1.5 * MOVED * self.reach)]).size:
                above = opened[(opened <= dropped[-1]) & (opened >= dropped[0] - 1)]
                skipped = int(above[self.offsets(carry)[above, 2].argmax()])
        return skipped

    def held(self, carry: Carry) -> np.ndarray:
        """(steps,) whether the object is in the hand, or at it."""
        offsets, steps = self.offsets(carry), np.arange(len(self.paths))
        held = (steps >= carry.start) & (
            lengths(offsets) < lengths(offsets[carry.start]) + APART * self.reach
        )
        slips = lengths(offsets[carry.stop :] - offsets[carry.stop])
        held[carry.stop :] &= np.logical_and.accumulate(slips < MOVED * self.reach)
        return held

    def idle(self, hand: int) -> np.ndarray:
        """(steps,) whether the `hand` and the fingers will stay as they are for the next `PAUSE` steps."""
        later = np.minimum(np.arange(len(self.paths))[:, None] + np.arange(PAUSE), len(self.paths) - 1)
        still = lengths(np.ptp(self.paths[later, hand], axis=1)) < STILL / 3 * self.reach
        return still & (np.ptp(self.fingers[later], axis=1) < GRIPPING / 10).all(axis=1)

    def misalignment(self, carry: Carry) -> float:
        """The radians by which the hand that holds an object is off its axes and their diagonals."""
        frames = self.rotations[min(carry.start + 2, carry.stop), [carry.hand, carry.point]]
        own, other = (complex(*frame[:2, abs(frame[2]).argmin()]) for frame in frames)
        return float(abs(np.angle((own * other.conjugate()) ** 8)) / 8)

    def from_above(self, hand: int, step: int) -> bool:
        """Whether the `hand` came down to where it is at `step`."""
        way = _first_way(self.paths[step::-1, hand], ON * self.reach)
        return bool(way[2] > 0.6 * lengths(way))

    def push(self, carry: Carry) -> Push | None:
        """The push, if the hand is behind the object, moves it along the table, and has not gripped it."""
        path, offsets = self.paths[carry.start : carry.stop + 1, carry.point], self.offsets(carry)
        way, travel = lengths((path[-1] - path[0]) * FLAT), lengths(np.diff(path, axis=0)).sum()
        grips = (np.ptp(self.fingers[carry.start // 2 : carry.stop], axis=0) > GRIPPING).any()
        if carry.point < self.hands or self.tool(carry) or grips or way < max(travel / 2, APART * self.reach):
            return None
        going, steps = _first_way(path * FLAT, way / 3), np.arange(carry.start, carry.stop)
        near = lengths(offsets[steps]) < lengths(offsets[carry.start]) + APART / 2 * self.reach
        moves = np.diff(self.paths[:, carry.hand], axis=0)[steps] * np.logical_and.accumulate(near)[:, None]
        pushing, ahead = moves @ going >= (moves @ going).max() / 4, -offsets[carry.start - 1] * FLAT
        if not pushing.any() or -np.median(offsets[steps[pushing]] @ going) < 0.04 * self.reach * lengths(
            going
        ):
            return None
        ahead, arm = ahead / (lengths(ahead) + 1e-30), np.median(offsets[steps[pushing]], axis=0)
        speed = max(np.mean(moves[pushing] @ ahead), 1e-3 * self.reach)
        return Push(ahead, arm * (1 - FLAT) + arm @ ahead * ahead, speed, int(pushing.sum()))


def sensor_delay(demos: list[Contacts]) -> int:
    """The steps by which the objects' readings come later than the hands', if carrying them shows any."""
    slips = np.zeros(LONGEST_DELAY + 1)
    for demo, carry in ((each, carry) for each in demos[:8] for carry in each.carries):
        steps = np.arange(carry.start, carry.stop)
        for delay in range(len(slips)):
            held = demo.paths[steps, carry.point] - demo.paths[np.maximum(steps - delay, 0), carry.hand]
            slips[delay] += np.square(held - held.mean(axis=0)).sum()
    return int(slips.argmin()) if slips.min() < slips[0] / 3 else 0


def upright(demo: Contacts) -> np.ndarray:
    """A rotation of the axes that makes the last point up. It already does, unless a hand comes to an object
    from another side, lifts it back that way, and sets it down again."""
    for carry in demo.carries:
        path = demo.paths[carry.start : carry.stop + 1, carry.point]
        came, left = (
            _first_way(it, APART * demo.reach) for it in (demo.paths[carry.start :: -1, carry.hand], path)
        )
        axis = int(abs(left).argmax())
        sign = 1 if left[axis] > 0 else -1
        arc = (sign * path[:, axis]).max() - (sign * path[[0, -1], axis]).max()
        if sign * came[axis] > 0.8 * lengths(came) and arc > APART * demo.reach:
            return np.roll(np.eye(3), 2 - axis, axis=0) * [[1], [sign], [sign]]
    return np.eye(3)


def _first_way(path: np.ndarray, length: float) -> np.ndarray:
    """From the start of `path` to where it is first `length` away; zero if it never is."""
    return path[np.argmax(lengths(path - path[0]) > length)] - path[0]
