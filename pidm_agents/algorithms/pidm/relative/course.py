"""A demonstration as a *course*: for each of its steps, what the hand goes by and how closely.

The course is cut where the hand meets an object, and where an object reaches its goal. Each piece goes by
the point at its end, its *anchor*. Distances are shares of the hand's reach, and places within a piece are
shares of the way that the hand travels there.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pidm_agents.algorithms.pidm.relative.goals import WORLD, Goals
from pidm_agents.scene.contacts import MOVED, Carry, Contacts, lengths

APPROACH, CARRY, STRAIGHT = (0.0, 0.45), (0.15, 0.6), (0.0, 0.85)  # where an anchor's offset is blended in
RAISE, LOWER = (0.0, 0.35), (0.75, 0.97)  # the same along a lift, which may be there to clear something
FOLLOW = 0.3  # after that, the share of an anchor's own motion that is followed each step
TOUCH = 0.08  # nearer than this to an object, following it would chase what the fingers nudge
CLOSE, LOOSE, FAR = 0.03, 0.05, 0.25  # the gap that slows the pace: at a meeting, later, and by distance
GRIP = 0.15  # the share of an object's slip in the hand that is made up for each step
LOST = 0.13  # the slip, or the final miss of a goal, that calls for another try
BACK = 0.25  # another try starts this far from the object
SLOWING, STEER = 0.2, 0.4  # a push's step as a share of the way left, and the share of its turn made a step
SLID, SETTLE = 0.17, 3  # the slip that a push may have, and the steps after which its outcome is judged
CHANGE = 0.3  # of half its range: a gripper's action that moves this much has opened or closed it
NEARLY = 0.06  # a push that has less to go is no longer aimed, and goes on even if it falls short
HOLD = 20  # steps that the last state is held before the outcome is judged


class Row(NamedTuple):
    """The steps of a course, or one step for each episode of a batch. `P` counts the points."""

    points: Any  # (P, 3) as demonstrated
    weights: Any  # (4, P) from the points' offsets to the hand's, the anchor's, the slip and the check
    blend_rate_down: Any  # (3,) the share of the way to the anchor's offset that is gone, where that is less
    blend_rate_up: Any  # (3,) and where it is more
    grip: Any  # (1,)
    tolerance: Any  # (1,)
    slack: Any  # (1,) a longer check means that the object is lost
    command: Any  # (3,) the demonstrator's
    velocity: Any  # (3,) that it arrived with
    # For turning:
    lever_arms: Any  # (2, 3) the parts of the hand's position and of the command that turn
    turn: Any  # (1,) the share of the way to the anchor's turn that is gone
    facing: Any  # (P,) marks an anchor whose orientation gives that turn
    aim: Any  # (P,) or else, from the points to the way that a push has yet to go
    plane: Any  # (2, 3) the demonstrated direction of that, and the one at a right angle
    pushing: Any  # (2,) how far the pace goes by that way, and its demonstrated length

    @staticmethod
    def shapes(points: int) -> list[tuple[int, ...]]:
        """Of the parts, in their order."""
        plain = [(points, 3), (4, points), (3,), (3,), (1,), (1,), (1,), (3,), (3,)]
        return [*plain, (2, 3), (1,), (points,), (points,), (2, 3), (2,)]


@dataclass
class Course:
    """One way to play a demonstration."""

    rows: Row
    steps: np.ndarray  # (rows,) the demonstration's step at each
    back: np.ndarray  # (rows,) where another try starts
    warp_cost: (
        np.ndarray
    )  # (P, P) from the points' offsets to vectors whose squares sum to the cost of warping it
    cost: float  # of choosing it, in the units of those vectors' squares


class Planner:
    """Lays out the courses of `demo`. `commands` are its hand's, and `others` its other actions, scaled."""

    def __init__(
        self, demo: Contacts, goals: Goals, commands: np.ndarray, others: np.ndarray, oriented: list[int]
    ) -> None:
        self.demo, self.goals, self.others, self.oriented, self.reach = (
            demo,
            goals,
            others,
            oriented,
            demo.reach,
        )
        self.steps = np.minimum(np.arange(len(commands) + HOLD), len(commands) - 1)
        self.paths = demo.paths[self.steps]
        self.hand, self.commands = self.paths[:, 0], commands[self.steps]
        self.commands[len(commands) - 1 :] = 0
        self.speeds = lengths(np.diff(self.hand, axis=0, append=self.hand[-1:]))
        self.travelled = np.cumsum(self.speeds) - self.speeds
        self.marks = np.eye(self.paths.shape[1] + 1)[:, :-1]  # of each point, and last of `WORLD`

    def courses(self) -> list[Course]:
        """The demonstration as it is, and, if it pushes something to a goal, a form that aims the push."""
        pushes = [carry for carry in self.demo.deliveries if self._is_push(carry)]
        return [self._course([])] + ([self._course(pushes)] if pushes else [])

    def _course(self, pushes: list[Carry]) -> Course:
        count, points = self.paths.shape[:2]
        rows = Row(self.paths.copy(), *(np.zeros((count, *shape)) for shape in Row.shapes(points)[1:]))
        rows.weights[:, 0, 0], rows.slack[:], rows.command[:] = 1, 1e9 * self.reach, self.commands
        rows.velocity[1:] = np.diff(self.hand, axis=0)
        rows.tolerance[:, 0] = LOOSE * self.reach + self.speeds / 2
        course = Course(rows, self.steps, np.zeros(count, int), np.zeros((points, points)), 0.0)
        meetings = [(carry.start, carry.point, carry) for carry in self.demo.carries]
        for carry in self.demo.deliveries:
            if (goal := self.goals[carry.point]) is not None:
                meetings.append(
                    (carry.stop if goal == WORLD else self.demo.arrival(carry, goal)[0], goal, carry)
                )
        meetings += [
            (step, point, Carry(0, 0, step))
            for point, step in self.demo.visits
            if point not in self.goals.values()
        ]
        start, before = 0, 0
        for stop, anchor, carry in sorted(meetings, key=lambda meeting: meeting[0]):
            weight = 0.3 if carry in pushes or not start else 1.0
            course.warp_cost[max(anchor, 0)] += weight * (self.marks[anchor] - self.marks[before])
            if stop > start:
                rows.weights[start:, 1] = self.marks[anchor]
                if anchor == carry.point:
                    self._approach(rows, start, stop, carry)
                else:
                    self._deliver(rows, start, stop)
            start, before = max(start, stop), anchor
        for carry in self.demo.carries:
            self._hold(course, carry)
            if carry in pushes:
                self._push(course, carry)
            elif carry.point in self.oriented:
                self._face(rows, carry)
        last = self.demo.deliveries[-1]
        if last.point and (goal := self.goals[last.point]) is not None:
            rows.weights[-1, 3], rows.slack[-1] = self.marks[last.point] - self.marks[goal], LOST * self.reach
            course.back[-1] = self._retreat(last)
        return course

    def _approach(self, rows: Row, start: int, stop: int, carry: Carry) -> None:
        """The hand, or a tool in it, comes to an object."""
        span, left = slice(start, stop), lengths(self.hand[start:stop] - self.hand[stop])
        free = self._free_from(carry) < stop
        rates = self._rates(start, stop, APPROACH if free else CARRY) * (left >= TOUCH * self.reach)
        rates[0] += not rates.any()
        rows.blend_rate_down[start:] = rows.blend_rate_up[start:] = 0
        rows.blend_rate_down[span] = rows.blend_rate_up[span] = rates[:, None]
        if free:
            grasp = self._grasp(carry)  # fingers that close early press the object down, and miss it
            left = lengths(self.hand[span] - self.hand[grasp]) * (np.arange(start, stop) < grasp - 1)
            rows.tolerance[span, 0] = CLOSE * self.reach + FAR * left + self.speeds[span] / 4
        else:
            self._clear(rows, start, stop)

    def _deliver(self, rows: Row, start: int, stop: int) -> None:
        """An object, or the hand itself, goes to its goal, and then stays with it."""
        way = self.travelled[stop] - self.travelled[start]
        straight = lengths(self.hand[stop] - self.hand[start]) > 0.95 * way
        rows.blend_rate_down[start:] = FOLLOW
        rows.blend_rate_down[start:stop] = self._rates(start, stop, STRAIGHT if straight else CARRY)[:, None]
        rows.blend_rate_up[start:] = rows.blend_rate_down[start:]
        if not straight:
            self._clear(rows, start, stop)

    def _clear(self, rows: Row, start: int, stop: int) -> None:
        """If the hand leaves the way that it came, that is a lift: go higher early, and lower late."""
        around = np.searchsorted(self.travelled, self.travelled[start] + np.array([-0.15, 0.15]) * self.reach)
        came, goes = self.hand[np.minimum(around, len(self.hand) - 1)] - self.hand[start]
        if (axis := abs(goes).argmax()) == abs(came).argmax() and goes[axis] * came[axis] > 0:
            up, down = (
                (rows.blend_rate_up, rows.blend_rate_down)
                if goes[axis] > 0
                else (rows.blend_rate_down, rows.blend_rate_up)
            )
            up[start:stop, axis], down[start:stop, axis] = (
                self._rates(start, stop, w) for w in (RAISE, LOWER)
            )

    def _hold(self, course: Course, carry: Carry) -> None:
        """While the hand has an object, it is the object that must follow the course."""
        rows, relative = course.rows, self.paths[:, carry.point] - self.hand
        gaps, slips = lengths(relative), lengths(relative - relative[carry.stop])
        held = (np.arange(len(gaps)) >= carry.start) & (gaps < gaps[carry.start] + 0.1 * self.reach)
        held[carry.stop :] &= np.logical_and.accumulate(slips[carry.stop :] < 0.1 * self.reach)
        rows.weights[held, 2:] = self.marks[0] - self.marks[carry.point]
        rows.grip[held], rows.slack[held], course.back[held] = GRIP, LOST * self.reach, self._retreat(carry)

    def _face(self, rows: Row, carry: Carry) -> None:
        """The approach turns as the object is turned. With no goal, so does the way that it is moved."""
        start = self._swing(rows, carry, self.goals.get(carry.point, WORLD) is None)
        rows.facing[start : carry.start] = self.marks[carry.point]

    def _push(self, course: Course, carry: Carry) -> None:
        """The hand stays behind the object, as seen from the goal, until the object is there.

        It keeps the demonstrator's first contact and pushes steadily, whatever bumps followed that.
        """
        rows, goal = course.rows, self.goals[carry.point] or 0
        start, arrival = self._swing(rows, carry, False), self.demo.arrival(carry, goal, 0.1)[0]
        up, span, contact = self._up(carry), slice(carry.start, arrival), self._contact(carry)
        ways = (self.paths[:, goal] - self.paths[:, carry.point]) * (1 - up)
        ahead = self._heading(carry) * (1 - up)
        ahead, left = ahead / lengths(ahead), np.minimum.accumulate(lengths(ways)[span])
        arm = np.median((self.hand - self.paths[:, carry.point])[contact], axis=0)
        arm = arm * up + arm @ ahead * ahead
        speed, command = (
            np.mean(x[contact] @ ahead) for x in (np.roll(rows.velocity, -1, axis=0), self.commands)
        )
        taper = (SLOWING * (left - left[-1] + NEARLY / 2 * self.reach) / max(speed, 1e-30)).clip(0.5, 1)[
            :, None
        ]
        end = (
            len(ways) if carry == self.demo.deliveries[-1] else arrival
        )  # with no more to do, it stops there
        pushed = slice(carry.start, end)
        rows.points[pushed, 0], rows.lever_arms[pushed, 0] = self.paths[pushed, carry.point] + arm, arm
        rows.velocity[pushed] = rows.command[pushed] = 0
        rows.velocity[span], rows.command[span] = taper * speed * ahead, taper * command * ahead
        rows.lever_arms[carry.start :, 1] = rows.command[carry.start :]
        rows.aim[start:], rows.plane[start:] = (
            self.marks[goal] - self.marks[carry.point],
            [ahead, np.cross(up, ahead)],
        )
        far = left > left[-1] + NEARLY * self.reach  # nearer, the direction to the goal means little
        rows.turn[span, 0], rows.pushing[span] = STEER * far, np.column_stack([np.where(far, 0.8, 0.7), left])
        rows.weights[carry.start :, 1], rows.grip[carry.start :] = self.marks[carry.point], 0
        rows.blend_rate_down[carry.start :] = rows.blend_rate_up[carry.start :] = 0
        rows.blend_rate_down[span] = rows.blend_rate_up[span] = 1
        rows.weights[pushed, 2:], rows.slack[pushed] = (
            self.marks[0] - self.marks[carry.point],
            SLID * self.reach,
        )
        settled = slice(arrival + SETTLE, end)
        rows.weights[settled, 3], rows.slack[settled] = -rows.aim[settled], LOST * self.reach
        course.back[pushed] = self._retreat(carry)
        # A push that never left the object also works as it is, for goals in about the same direction.
        steady = len(contact) > 0.7 * (arrival - carry.start)
        course.cost = max(0.05 * self.reach, 0.45 * steady * left[0]) ** 2

    def _heading(self, carry: Carry) -> np.ndarray:
        """The direction in which an object goes the first third of its way."""
        ways = self.paths[carry.start : carry.stop + 1, carry.point] - self.paths[carry.start, carry.point]
        way = ways[np.argmax(lengths(ways) > lengths(ways).max() / 3)]
        return way / lengths(way)

    def _contact(self, carry: Carry) -> np.ndarray:
        """The steps of a push at which the hand is at the object and goes its way, until it first leaves."""
        steps = np.arange(carry.start, carry.stop)
        gaps = lengths(self.paths[steps, carry.point] - self.hand[steps])
        near = np.logical_and.accumulate(gaps < gaps[0] + 0.05 * self.reach)
        ahead = np.diff(self.hand, axis=0)[steps] @ self._heading(carry) * near
        return steps[ahead > 0.25 * ahead.max()] if ahead.max() > 0 else steps[:1]

    def _swing(self, rows: Row, carry: Carry, whole_way: bool) -> int:
        """Turn the hand's path about the object, or about where that was met. Gives the first such step."""
        start = min(self._free_from(carry), carry.start - 1)
        pivots = self.paths[carry.start, carry.point] if whole_way else self.paths[start:, carry.point]
        rows.lever_arms[start:, 0], rows.lever_arms[start:, 1] = (
            self.hand[start:] - pivots,
            self.commands[start:],
        )
        rows.lever_arms[carry.start :, 1] *= whole_way
        rows.turn[start:] = 0
        rows.turn[start : carry.start] = rows.blend_rate_down[start : carry.start, :1]
        return start

    def _is_push(self, carry: Carry) -> bool:
        """Whether the hand is behind the object, moves it along, and has not gripped it."""
        if (
            not carry.point
            or self.goals[carry.point] in (None, WORLD)
            or self._free_from(carry) >= carry.start
        ):
            return False
        path = self.paths[carry.start : carry.stop + 1, carry.point]
        way = path[-1] - path[0]
        if lengths(way) < max(0.5 * lengths(np.diff(path, axis=0)).sum(), 0.1 * self.reach):
            return False
        behind = (self.paths[:, carry.point] - self.hand)[self._contact(carry)] @ self._heading(carry)
        closing = np.ptp(self.others[self._retreat(carry) // 2 : carry.stop], axis=0) > CHANGE
        return bool(np.median(behind) > 0.04 * self.reach and not closing.any())

    def _up(self, carry: Carry) -> np.ndarray:
        """The axis that a push turns about: of those that the object keeps to, the one that the hand uses."""
        moved = np.ptp(self.paths[carry.start :, carry.point], axis=0)
        flat = ~self.paths.any(axis=(0, 1))  # the third axis of a plane
        used = np.ptp(self.hand[self._retreat(carry) : carry.start + 1], axis=0)
        return np.eye(3)[((moved + MOVED * self.reach) / (used + 0.1 * self.reach) - 10 * flat).argmin()]

    def _free_from(self, carry: Carry) -> int:
        """When the hand had last finished with another object. It may be after `carry` starts: a tool."""
        return max([other.stop for other in self.demo.carries if other.start < carry.start], default=0)

    def _grasp(self, carry: Carry) -> int:
        """When the other actions, such as a gripper's, last changed before `carry`; or else its start."""
        earlier = self.others[min(self._free_from(carry), carry.start) : carry.start + 1]
        differing = np.flatnonzero((abs(earlier - earlier[-1]) > CHANGE).any(axis=1))
        grasp = carry.start - len(earlier) + 2 + int(differing[-1]) if len(differing) else carry.start
        return grasp if lengths(self.hand[grasp] - self.hand[carry.start]) < 0.5 * self.reach else carry.start

    def _retreat(self, carry: Carry) -> int:
        """The last step of the approach to `carry`, or to its tool, at which the hand is still well away."""
        first = next(other for other in self.demo.carries if other.stop > carry.start or other == carry)
        grasp = self._grasp(first)
        away = [lengths(self.hand[:grasp] - self.hand[step]) / self.reach for step in (first.start, grasp)]
        far = np.flatnonzero((away[0] > BACK) & (away[1] > BACK / 2))
        return max(int(far[-1]) if len(far) else 0, min(self._free_from(first), first.start - 1))

    def _rates(self, start: int, stop: int, window: tuple[float, float]) -> np.ndarray:
        """For each step, the share of what is left of an offset, so that it goes in evenly over `window`."""
        travelled = self.travelled[start : stop + 1] - self.travelled[start]
        done = np.interp(travelled / travelled[-1], window, (0, 1)) if travelled[-1] else 1 + travelled
        return np.where(done[:-1] < 1, np.diff(done) / (1 - done[:-1] + 1e-12), FOLLOW)
