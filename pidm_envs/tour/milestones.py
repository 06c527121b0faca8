"""The eleven milestones. Each counts only after all those before it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pidm_envs.tour.level import BOX, GONG, PICKUPS, ROOMS, UPSTAIRS, Point

REACH = 1.0  # metres, to a pickup or the gong
STILL, STILL_STEPS = 0.2, 45  # to stand still, keep the movement stick within this of 0 for this many steps


@dataclass(frozen=True)
class Pose:
    """What the milestones are judged on. `rested` counts the latest steps without a push of the stick."""

    x: float
    y: float
    z: float
    yaw: float
    rested: int

    def near(self, point: Point) -> bool:
        return math.dist((self.x, self.y, self.z), point) < REACH


MILESTONES: dict[str, Callable[[Pose], bool]] = {
    "turn around": lambda pose: abs(pose.yaw) < math.pi / 4,
    "take a pickup": lambda pose: pose.near(PICKUPS[0]),
    "cross the hall": lambda pose: pose.x > ROOMS["hall"].x[1] - 7,
    "turn onto the ramp": lambda pose: pose.z > 0.1 * UPSTAIRS and pose.y > ROOMS["porch"].y[1],
    "stay on the ramp": lambda pose: pose.x < ROOMS["landing"].x[1] and pose.z > 0.9 * UPSTAIRS,
    "turn into the corridor": lambda pose: (
        pose.x < ROOMS["corridor"].x[1] and pose.y > ROOMS["corridor"].y[0] + 2
    ),
    "pass the box": lambda pose: pose.y > BOX.y[1] + 1,
    "take the second pickup": lambda pose: pose.near(PICKUPS[1]),
    "pass the last corridor": lambda pose: pose.x > ROOMS["passage"].x[1],
    "hit the gong": lambda pose: pose.near(GONG),
    "stand still": lambda pose: pose.rested >= STILL_STEPS,
}
