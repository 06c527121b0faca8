"""The built-in demonstrators: a planner, and a simulated player who is less exact."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pidm_envs.contracts import PRIVILEGED
from pidm_envs.navigation.arena import BODY, DEAD_ZONE, SPEED, Arena
from pidm_envs.navigation.routes import Routes, routes_to

PLANNER_STICK = 0.8
# The published planner's eight actions, each with its length in pixels.
_MOVES = [
    (PLANNER_STICK * x, PLANNER_STICK * y, PLANNER_STICK * SPEED * math.hypot(x, y))
    for x, y in [(1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
]
# (2, n) sticks for every whole-pixel move that the dead zone allows, the shortest first.
_PIXELS = [n for n in range(-16, 17) if n == 0 or abs(n) / SPEED >= DEAD_ZONE]
_FINE_MOVES = np.array(sorted(((x, y) for x in _PIXELS for y in _PIXELS), key=np.linalg.norm)).T / SPEED


class Planner:
    """Takes the first move of a shortest noise-free route to the current goal, afresh at every step.

    The paper's planner runs A* at every step. This one searches once per goal for the distance to go from
    everywhere, then takes whichever of the same eight moves has the least length plus distance to go.
    It has no memory and no randomness, so it can label any state in any order.
    """

    def __init__(self, arena: Arena) -> None:
        self.arena = arena

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode; the planner has no state."""

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> np.ndarray:
        """The (2,) action, at most 0.8 on each axis."""
        return np.array(_plan(self.arena, *_read_state(self.arena, observation, info)), dtype=np.float32)


class NoisyPlayer:
    """A simulated gamepad player, tuned to vary about as much as the published human recordings do.

    For each goal it picks one of several routes that keep clear of walls. It aims a little way along that
    route with an error that drifts, turns the stick with some lag, notices late that it has reached a goal,
    and has its own pace and steadiness in each episode. When it stalls it takes a few of the planner's moves.
    """

    ROUTE_STYLES = 8
    PACE = (0.89, 1.22)  # the range of an episode's stick length, before clipping to the square
    AIM_ERROR = (0.15, 0.47)  # the range of an episode's standard deviation of aim, in radians
    AIM_CORRELATION = 0.35  # the correlation of successive errors
    LAG = 0.3  # the share of the last heading that stays in the next
    REACTION = 3  # the most steps for which it holds the stick after reaching a goal
    PATIENCE, CAREFUL_STEPS = 5, 4

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.reset(np.random.default_rng())

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode, with a new pace and steadiness."""
        self._rng = rng
        self._pace = rng.uniform(*self.PACE)
        self._unsteadiness = rng.uniform(*self.AIM_ERROR)
        self._error = 0.0
        self._heading = self._stick = (0.0, 0.0)
        self._goal: tuple[int, int] | None = None
        self._style = self._stalled = self._careful = self._holding = 0
        self._best = math.inf

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> np.ndarray:
        """The (2,) action. If `deterministic`, it takes the plain route at the mean pace with a true aim."""
        x, y, goal = _read_state(self.arena, observation, info)
        if goal != self._goal:
            if self._goal is not None and not deterministic:
                self._holding = int(self._rng.integers(self.REACTION + 1))
            self._goal, self._best, self._careful = goal, math.inf, 0
            self._style = 0 if deterministic else int(self._rng.integers(self.ROUTE_STYLES)) + 1
        if self._holding > 0:
            self._holding -= 1
        else:
            routes = routes_to(self.arena, goal, self._style)
            stuck = self._is_stuck(routes.cost(x, y))
            self._stick = _plan(self.arena, x, y, goal) if stuck else self._steer(routes, x, y, deterministic)
        return np.array(self._stick, dtype=np.float32)

    def _steer(self, routes: Routes, x: float, y: float, deterministic: bool) -> tuple[float, float]:
        """The stick that follows the route."""
        to_x, to_y = routes.waypoint(x, y)
        aim = math.atan2(to_y - y, to_x - x)
        pace = sum(self.PACE) / 2
        if not deterministic:
            fresh = self._unsteadiness * math.sqrt(1 - self.AIM_CORRELATION**2) * self._rng.standard_normal()
            self._error = self.AIM_CORRELATION * self._error + fresh
            aim, pace = aim + self._error, self._pace
        heading_x = self.LAG * self._heading[0] + (1 - self.LAG) * math.cos(aim)
        heading_y = self.LAG * self._heading[1] + (1 - self.LAG) * math.sin(aim)
        self._heading = heading_x, heading_y
        scale = pace / math.hypot(heading_x, heading_y)
        return min(max(scale * heading_x, -1.0), 1.0), min(max(scale * heading_y, -1.0), 1.0)

    def _is_stuck(self, cost: float) -> bool:
        """Whether to take the planner's move, given the cost still to go."""
        if cost < self._best:
            self._best, self._stalled = cost, 0
        else:
            self._stalled += 1
        if self._stalled >= self.PATIENCE:
            self._careful = self.CAREFUL_STEPS
        self._careful -= 1
        return self._careful >= 0


def _read_state(
    arena: Arena, observation: Any, info: Mapping[str, Any]
) -> tuple[float, float, tuple[int, int]]:
    """The agent's x and y and the current goal, which after the end is still the last one."""
    state = np.asarray(info.get(PRIVILEGED, observation))
    end = 2 + 3 * len(arena.goals)
    if state.ndim != 1 or len(state) < end:
        raise ValueError(
            f"a demonstrator of {arena.name} needs one state of at least {end} numbers, not shape "
            f"{state.shape}; with pixel observations, pass the info that came with them"
        )
    values = state[:end].tolist()
    if not math.isfinite(sum(values)):
        raise ValueError("the observation holds NaN or infinity; pass the one that the environment returned")
    column = 2
    while values[column + 2] > 0.5 and column + 3 < end:
        column += 3
    return values[0], values[1], (round(values[column]), round(values[column + 1]))


def _plan(arena: Arena, x: float, y: float, goal: tuple[int, int]) -> tuple[float, float]:
    """The planner's stick at (x, y)."""
    routes = routes_to(arena, goal, None)
    here = routes.cost(x, y)
    best, choice = math.inf, None
    for stick_x, stick_y, length in _MOVES:
        to_x, to_y = arena.move(x, y, stick_x, stick_y)
        to_go = routes.cost(to_x, to_y)
        if length + to_go < best and (
            to_go < here - length / 4 or max(abs(to_x - goal[0]), abs(to_y - goal[1])) < BODY - 1
        ):
            best, choice = length + to_go, (stick_x, stick_y)
    if choice is not None:
        return choice

    # No full move makes headway, as at the mouth of a narrow passage, so try the shorter ones too.
    # Standing still is ruled out: the dead zone can make a step away the only way to line up.
    start = np.broadcast_to([[x], [y]], _FINE_MOVES.shape)
    ends = arena.move_batch(start, _FINE_MOVES)
    costs = np.where(np.abs(ends - start).max(axis=0) < 1, np.inf, routes.costs[routes.tiles.at_each(ends)])
    if np.isfinite(costs.min()):
        return tuple(_FINE_MOVES[:, costs.argmin()])
    # The agent has been put in a closed part of the room, and can only press towards the goal.
    return tuple(PLANNER_STICK * np.sign([goal[0] - x, goal[1] - y]))
