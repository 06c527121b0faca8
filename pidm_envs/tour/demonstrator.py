"""A simulated player. It reads its pose from ``info["privileged"]``, and suffers the latency like anyone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pidm_envs.contracts import PRIVILEGED
from pidm_envs.tour.level import GONG, PICKUPS, on_ramp
from pidm_envs.tour.milestones import MILESTONES
from pidm_envs.tour.world import TILT

SPACING = 0.1  # metres between the points of a route
WALK_AHEAD = 1.6  # metres along the route to the point that it walks to
STICK_NOISE = np.array([0.12, 0.06, 0.08, 0.08])  # the standard deviation on each axis
NOISE_CORRELATION = 0.92  # from one step to the next
# The milestones that need a touch, and where. The route is followed no further until each is reached.
TOUCHES = {1: PICKUPS[0], 7: PICKUPS[1], 9: GONG}


class Player:
    """Each episode has its own route, speed and look-ahead, and its own side of the pillar and of the box."""

    def __init__(self) -> None:
        self.reset(np.random.default_rng(0))

    def reset(self, rng: np.random.Generator) -> None:
        self._rng, self._route = rng, _route(rng)
        self._stops = {n: self._nearest(point[:2], len(self._route)) for n, point in TOUCHES.items()}
        self._pace, self._look_ahead = rng.uniform(0.84, 0.92), rng.uniform(3.0, 4.5)
        self._tilt, self._noise = TILT + rng.normal(0, 0.04), np.zeros(4)

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> np.ndarray:
        if PRIVILEGED not in info:
            raise ValueError("this demonstrator needs the info that came with the observation")
        x, y, _, yaw, tilt, reached = info[PRIVILEGED]
        if reached >= len(MILESTONES) - 1:
            return np.zeros(4, np.float32)
        stop = min(row for number, row in self._stops.items() if number >= reached)
        here = self._nearest((x, y), stop + 1)

        def bearing(row: int) -> float:
            """Clockwise from the camera's heading."""
            east, north = self._route[row] - (x, y)
            return math.remainder(yaw - math.atan2(north, east), math.tau)

        walk = bearing(min(here + round(WALK_AHEAD / SPACING), stop))
        look = bearing(min(here + round(self._look_ahead / SPACING), len(self._route) - 1))
        if not reached and look < -math.pi / 2:
            look += math.tau  # it always turns around to the right
        pace = self._pace * min(max(2.0 - abs(look) / 0.8, 0), 1)  # it does not walk where it cannot see
        action = np.array(
            [pace * math.sin(walk), pace * math.cos(walk), math.tanh(1.2 * look), 2 * (self._tilt - tilt)]
        )
        if not deterministic:
            innovation = self._rng.normal(size=4) * STICK_NOISE * math.sqrt(1 - NOISE_CORRELATION**2)
            self._noise = NOISE_CORRELATION * self._noise + innovation
            action += self._noise
        return action.clip(-1, 1).astype(np.float32)

    def _nearest(self, point: Any, rows: int) -> int:
        return int(np.square(self._route[:rows] - point).sum(axis=1).argmin())


def _route(rng: np.random.Generator) -> np.ndarray:
    """(points, 2) on the map, `SPACING` apart, from the start to just behind the gong."""
    pillar, box = rng.choice([-1, 1], 2)
    waypoints = [  # x, y, and how far it strays from there
        (-5, 0, 0.3),
        (0, 0.8, 0.6),
        (*PICKUPS[0][:2], 0.2),
        (13.8, 1 + 2.6 * pillar, 0.7),
        (20, 2.2 + pillar, 0.7),
        (22.8, 5.8, 0.4),
        *((*on_ramp(share)[:2], 0.35) for share in np.linspace(0, 1, 7)),
        (9, 19.2, 0.4),
        (7, 22, 0.4),
        (7 + 1.5 * box, 27, 0.2),
        (7 + 1.6 * box, 30, 0.2),
        (7.4, 36.5, 0.6),
        (*PICKUPS[1][:2], 0.2),
        (15.5, 40, 0.3),
        (22, 40, 0.5),
        (28.5, 40, 0.3),
        (*GONG[:2], 0.2),
    ]
    table = np.array(waypoints, dtype=float)
    corners = table[:, :2] + rng.uniform(-1, 1, (len(table), 2)) * table[:, 2:]
    lengths = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
    corners = np.vstack([corners, corners[-1] + 5 * (corners[-1] - corners[-2]) / np.diff(lengths)[-1]])
    lengths = np.append(lengths, lengths[-1] + 5)
    return np.stack([np.interp(np.arange(0, lengths[-1], SPACING), lengths, axis) for axis in corners.T], 1)
