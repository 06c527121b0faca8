"""Cutting one hand's demonstration into segments, and planning for each row what the hand goes by.

A segment ends where the hand meets an object, or where an object reaches its goal. The last axis points up.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from pidm_agents.algorithms.pidm.follower.blending import blend
from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings, Window
from pidm_agents.scene.contacts import Carry, lengths
from pidm_agents.scene.goals import WORLD, Goals
from pidm_agents.scene.handling import FLAT, Handling, Push
from pidm_agents.scene.inverse_kinematics import NO_LIMIT

ANCHOR, SLIP, FACING, HELD, TWIST, WAY, CHECK = range(7)  # the rows of `Plan.weights`
FREE, NEVER = (-NO_LIMIT, NO_LIMIT, 0, 0, 0), 1e3  # a wrist's room without limits; a cost or a radius
SURE = 0.34  # the alarm for a lost object, which a glitch of two steps does not set off


class Plan(NamedTuple):
    """One hand's part of a row."""

    weights: Any  # (7, points) from the points' moves to those that `ANCHOR` and the others name
    levers: Any  # (3, 3) what turns with the anchor, with the held object, and with the hand
    rates: Any  # (2, 9) at which a frame's parts are blended, where they must fall and where they must rise
    room: Any  # (5,) see `wrist_room`
    tolerance: Any  # (2,) the gaps in position and in orientation from which the pace falls
    centre: Any  # (3,) the check fails if it lies further from here than the `slack`
    slack: Any  # (1,), as are the rest
    alarm: Any  # what that adds to the alarm
    back: Any  # the row at which another try starts
    settled: Any  # 1 where the blend should be over
    half_turn: Any  # the cost, in radians, of gripping or placing an object the other way round
    direction: Any  # of a push, in radians
    speed: Any  # its step
    near: Any  # the way to its goal at which it ends
    onward: Any  # the row that follows it

    @staticmethod
    def shapes(points: int) -> list[tuple[int, ...]]:
        """Of the parts, in their order."""
        return [(7, points), (3, 3), (2, 9), (5,), (2,), (3,), *[(1,)] * 9]


class Shown(NamedTuple):
    """A demonstration, and what the arm could have done instead."""

    demo: Handling
    goals: Goals
    room: np.ndarray  # (steps, hands, 5)
    size: float  # the reach, or else a third of the robot's length
    oriented: list[bool]  # of each point
    turns: bool  # whether actions can turn the hands


class Planner:
    """Makes the `plan` of one `hand`, which aims the `pushes`. `moved` is added to the points' paths."""

    def __init__(self, shown: Shown, hand: int, pushes: dict[Carry, Push], tuning: FollowerSettings) -> None:
        self.shown, self.demo, self.hand, self.tuning = shown, shown.demo, hand, tuning
        self.paths, self.path, self.reach = shown.demo.paths, shown.demo.paths[:, hand], shown.demo.reach
        steps, points = self.paths.shape[:2]
        self.marks, self.moved = np.eye(points + 1)[:, :-1], 0 * self.paths  # the last mark is the `WORLD`'s
        self.plan = plan = Plan(*(np.zeros((steps, *shape)) for shape in Plan.shapes(points)))
        self.last, self.cost, self.warp_cost = np.full(steps, steps - 1), 0.0, np.zeros((points, points))
        self.pivots = np.tile([*self.path[0], 0], (steps, 1))  # about which the path turns, and how far out
        self.gripped = np.zeros(steps)  # the share of the offset that is still that of the held object
        self.speeds = lengths(np.diff(self.path, axis=0, append=self.path[-1:]))
        self.careful = tuning.careful * self.reach + 2 * uniform_filter1d(self.speeds, 5, mode="nearest")
        plan.room[:], plan.back[:, 0] = FREE, np.arange(steps)
        plan.tolerance[:, 0] = tuning.loose * self.reach + self.speeds / 2

        start, before = 0, hand
        for stop, anchor, carry in self._meetings():
            weight = 0.3 if carry in pushes or not start else 1.0
            self.warp_cost[max(anchor, 0)] += weight * (self.marks[anchor] - self.marks[before])
            if anchor == carry.point:
                self._approach(
                    min(max(start, self.demo.free_from(carry)), stop - 1), carry, pushes.get(carry)
                )
            elif carry not in pushes and stop:
                self._deliver(min(max(start, carry.start), stop - 1), stop, anchor, carry)
            start, before = max(start, stop), anchor
        own = [carry for carry in self.demo.carries if carry.hand == hand]
        for carry in own:
            if carry in pushes:
                self._push(carry, pushes[carry])
            elif not self.demo.tool(carry):
                self._hold(carry)
        for carry in own:
            self._judge(carry)
        swung = self.path - self.pivots[:, :3]
        plan.levers[:, 2] = (
            swung * np.minimum(self.pivots[:, 3] / (lengths(swung * FLAT) + 1e-30), 1)[:, None]
        )
        plan.tolerance[:, 0] = gaps = np.where(
            self.demo.idle(hand), tuning.stall * self.reach, np.minimum(plan.tolerance[:, 0], self.careful)
        )
        plan.tolerance[:, 1] = tuning.askew * np.maximum(gaps / tuning.loose / self.reach, 0.4)

    def _meetings(self) -> list[tuple[int, int, Carry]]:
        """Each segment's last step, its anchor, and what is carried from there or to there."""
        demo, goals, hand, end = self.demo, self.shown.goals, self.hand, len(self.path) - 1
        found = [(carry.start, carry.point, carry) for carry in demo.carries]
        found += [
            (c.stop if g == WORLD else demo.arrival(c, g)[0], g, c) for c, g in goals.items() if g is not None
        ]
        found += [(t, p, Carry(hand, 0, t, hand)) for p, t in demo.visits_of(hand) if p not in goals.values()]
        found = [meeting for meeting in found if meeting[2].hand == hand]
        done = max((max(step, carry.stop) for step, _, carry in found), default=0)
        if lengths(self.path[end] - self.path[done]) > self.tuning.home * self.reach:
            found.append((end, WORLD, Carry(hand, done, end, hand)))
        return sorted(found, key=lambda meeting: meeting[0])

    def _approach(self, start: int, carry: Carry, push: Push | None) -> None:
        """The hand, or a tool in it, comes to an object."""
        plan, tuning, shown, stop = self.plan, self.tuning, self.shown, carry.start
        tool = self.demo.tool(carry)
        apart = lengths(self.path[start:stop] - self.path[stop]) >= tuning.touch * self.reach
        apart[0] |= not apart.any()
        if push:  # it comes down behind the object, as seen from the goal
            self.moved[start:stop, carry.point] = tuning.stand_off * self.reach * push.ahead
            plan.weights[start : stop + 1, WAY] = self.marks[shown.goals[carry]] - self.marks[carry.point]
            plan.direction[start : stop + 1] = np.arctan2(push.ahead[1], push.ahead[0])
        rest = (self.paths + self.moved)[start + np.flatnonzero(apart)[-1], carry.point]  # before any nudge
        symmetric, facing = (True, False) if push else self._grip(carry)
        above = not push and self.demo.from_above(self.hand, stop)
        window = tuning.carry if tool else tuning.approach
        narrow = above and shown.goals.get(carry) is not None
        self._blend(start, stop, carry.point, window, rest if push else self.path[stop], narrow)
        plan.rates[start:] *= np.pad(apart, (0, len(self.path) - stop))[:, None, None]
        if tool:
            self._bring(start, stop, carry.point, tool, NEVER)
            return
        plan.weights[start:, FACING] = facing * self.marks[carry.point]
        plan.room[start:] = shown.room[stop, self.hand] if facing else FREE
        plan.levers[start:, 0] = (self.path[stop] - rest) * (not symmetric)
        self.gripped[stop:] = not symmetric
        # Gripped the other way round, any but a symmetric object must also be put down so.
        low, high = shown.room[carry.stop, self.hand, :2]
        both_ways = 1 + 30 * max(np.pi - max(-low, high), 0) if above and shown.turns else NEVER
        plan.half_turn[start:] = NEVER if push or not self._is_loose(carry) else 0 if symmetric else both_ways
        # Fingers that close early miss the object. Once they do, they close in their own time.
        grasp = max(self.demo.grasp(carry), start)
        left = lengths(self.path[start:grasp] - self.path[grasp]) * (np.arange(start, grasp) < grasp - 1)
        gaps = tuning.close * self.reach + tuning.widening * left + self.speeds[start:grasp] / 4
        plan.tolerance[start:grasp, 0] = gaps
        self.careful[grasp:stop] += tuning.close * self.reach

    def _deliver(self, start: int, stop: int, goal: int, carry: Carry) -> None:
        """An object, or the hand itself, goes to its goal, and then stays with it."""
        if self.demo.tool(carry):  # until the object turns towards its goal, the tool is still taking hold
            start += int(
                lengths(self.paths[start:stop, carry.point] - self.paths[stop, carry.point]).argmax()
            )
        straight = lengths(self.path[stop] - self.path[start]) > 0.95 * self.speeds[start:stop].sum()
        window = self.tuning.straight if straight else self.tuning.carry
        self._blend(start, stop, goal, window, self.path[stop], self.demo.from_above(self.hand, stop))
        # Which way round it ends matters, if the wrist allows, at an oriented goal or after a turn of 20°.
        symmetric, facing = self._grip(carry)
        before, after = self.demo.rotations[[start, stop], carry.point]
        matters = facing and ((goal != WORLD and self.shown.oriented[goal]) or (before * after).sum() < 2.88)
        self._bring(start, stop, goal, carry, 4 * matters if symmetric and self.shown.turns else NEVER)

    def _bring(self, start: int, stop: int, anchor: int, carry: Carry, half_turn: float) -> None:
        """Bring what is carried to its demonstrated pose beside the `anchor`, however it lies in the hand."""
        plan, turns = self.plan, self.shown.turns
        plan.weights[start:, FACING] = self.marks[anchor] * (turns or carry.point == self.hand)
        if turns and self._grip(carry)[1]:
            plan.weights[start:stop, TWIST] = self.marks[self.hand] - self.marks[carry.point]
        plan.levers[start:, 0] = self.paths[stop, carry.point] - self.paths[stop, anchor]
        plan.room[start:], plan.half_turn[start:] = self.shown.room[stop, self.hand], half_turn

    def _blend(self, start: int, stop: int, anchor: int, window: Window, pivot: Any, narrow: bool) -> None:
        """Move the path over to the `anchor`. It turns about the `pivot`; if `narrow`, only close to that."""
        plan, tuning, lifts = self.plan, self.tuning, self.demo.from_above(self.hand, start)
        done = blend(self.path[start : stop + 1] / self.reach, window, lifts, tuning)
        left = 1 - done[:-1]
        plan.rates[start:stop] = np.where(left > 0, np.diff(done, axis=0) / (left + 1e-12), tuning.follow)
        plan.rates[stop:] = tuning.follow * (np.arange(9) < 3)
        plan.weights[start:, ANCHOR] = self.marks[anchor]
        plan.settled[start:stop, 0] = ~left[:, :, :2].any(axis=(1, 2))
        done = np.pad(done[:, 0, 3], (0, len(self.path) - stop - 1), "edge")
        radius = self.reach * (tuning.swing if narrow else NEVER)
        self.pivots[start:] += done[:, None] * ([*pivot, radius] - self.pivots[start:])
        self.gripped[start:] *= 1 - done

    def _hold(self, carry: Carry) -> None:
        """While the hand has an object, it is the object that must follow the course, and stay in it."""
        plan, held, offsets = self.plan, self.demo.held(carry), self.demo.offsets(carry)
        ways = lengths(self.paths[:, carry.point] - self.paths[carry.start, carry.point])
        loose = held & np.logical_or.accumulate(
            held & (ways > self.tuning.lost * self.reach)
        )  # not stuck fast
        plan.weights[loose, SLIP] = self.marks[self.hand] - self.marks[carry.point]
        plan.weights[held, HELD], plan.rates[loose, :, 6:] = self.marks[carry.point], self.tuning.slip
        plan.levers[loose, 1] = (offsets * self.gripped[:, None])[loose]
        slack = lengths(offsets) + self.tuning.lost * self.reach + 3 * self.speeds  # a reading may be late
        self._check(held, carry, self.hand, slack[held], SURE)

    def _push(self, carry: Carry, push: Push) -> None:
        """Progress rests at the first contact, while the hand pushes steadily until the object is there.

        Then it goes on from where the demonstrator's arrived, whatever bumps lay between.
        """
        plan, tuning, start, goal = self.plan, self.tuning, carry.start, self.shown.goals[carry] or 0
        arrival = self.demo.arrival(carry, goal, 0.1)[0]
        left = lengths((self.paths[:, goal] - self.paths[:, carry.point]) * FLAT)
        self.last[: start + 1] = np.minimum(self.last[: start + 1], start)
        self.moved[start, carry.point] = self.demo.offsets(carry)[start] - push.arm
        self.pivots[start + 1 :, :3] += self.paths[arrival, carry.point] - self.pivots[start + 1, :3]
        self.pivots[start, :3] = self.path[start] - push.arm
        plan.rates[start, :, :3], plan.rates[start, :, 5] = tuning.behind, tuning.steering
        plan.settled[start] = 1
        plan.rates[arrival, :, :3] = 1e-9  # the frame is set there once, and then follows nothing
        plan.speed[start], plan.near[start] = push.speed, left[arrival] + tuning.pushed * self.reach
        plan.onward[start] = arrival
        self._check(start, carry, self.hand, lengths(push.arm) + 1.5 * tuning.lost * self.reach, SURE)
        # A push that never left the object also works as it is, for goals in about the same direction.
        steady = push.steps > 0.7 * (arrival - start)
        self.cost += max(tuning.loose * self.reach, tuning.aiming * steady * left[start]) ** 2

    def _judge(self, carry: Carry) -> None:
        """Once the hand has let go, or at the very end, an object that missed its goal gets another try."""
        goal, later = self.shown.goals.get(carry), [c for c in self.demo.carries if c.start >= carry.stop]
        if goal is None or any(c.point == carry.point for c in later):
            return
        rows = np.arange(carry.stop, min((c.start for c in later), default=len(self.path)))
        rows = rows[self.plan.alarm[rows, 0] == 0][3:13] if later else rows[-1:]
        offsets = self.paths[rows, carry.point] - self.paths[rows, goal] * (goal != WORLD)
        slid = goal != WORLD and not self._grip(carry)[0] and not self.demo.from_above(self.hand, carry.stop)
        centre = offsets * (not slid) * (1 - FLAT * (goal != WORLD and self.shown.oriented[goal]))
        slack = lengths(offsets - centre) + (self.tuning.short if slid else self.tuning.lost) * self.reach
        self._check(rows, carry, goal, slack, SURE if later else 1 / self.tuning.patience)
        self.plan.centre[rows] = centre

    def _check(self, rows: Any, carry: Carry, beside: int, slack: Any, alarm: float) -> None:
        """At `rows`, the object must be `beside` a point. Another try starts where the hand was well away."""
        plan, first = self.plan, self.demo.tool(carry) or carry
        grasp, away = self.demo.grasp(first), self.tuning.retreat * self.reach
        ways = [lengths(self.path[:grasp] - self.path[step]) for step in (first.start, grasp)]
        plan.back[rows] = np.flatnonzero((ways[0] > away) & (ways[1] > away / 2)).max(
            initial=self.demo.free_from(first)
        )
        plan.weights[rows, CHECK] = self.marks[carry.point] - self.marks[beside]
        plan.slack[rows, 0], plan.alarm[rows] = slack, alarm

    def _grip(self, carry: Carry) -> tuple[bool, bool]:
        """Whether the object may as well be gripped the other way round, and whether its heading matters."""
        offset, loose = self.demo.offsets(carry)[min(carry.start + 2, carry.stop)], self._is_loose(carry)
        symmetric = bool(loose and lengths(offset * FLAT) < self.tuning.centred * self.shown.size)
        is_round = symmetric and self.demo.misalignment(carry) > self.tuning.aligned
        return symmetric, self.shown.oriented[carry.point] and not (is_round if self.shown.turns else loose)

    def _is_loose(self, carry: Carry) -> bool:
        """Whether the way that the object goes has nothing to do with its heading, unlike a drawer's."""
        way = self.paths[carry.stop, carry.point] - self.paths[carry.start, carry.point]
        return self.shown.goals.get(carry) is not None or bool(way[2] > lengths(way * FLAT))
