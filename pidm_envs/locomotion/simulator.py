"""PyBullet's HalfCheetah and Ant, read with a few batched calls a step.

The dynamics and observations are those of ``pybullet_envs_gymnasium``, quirks included, and the tests
hold them to it.
"""

import math
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pidm_envs.extras import require

STEP_SECONDS = 0.0165
OBSERVATION_LIMIT = 5.0
PITCH_COLUMN = 7
FRAME_WIDTH, FRAME_HEIGHT = 320, 240
# The heading is measured against a point this far along x.
_BEACON_X = 1000.0
_BASE = -1


@dataclass(frozen=True)
class Robot:
    """One of the models that come with PyBullet."""

    model: str
    #: The torque of each motor at an action of 1, in the model's order of joints.
    torques: tuple[float, ...]
    #: The links whose contact with the floor is observed.
    feet: tuple[str, ...]
    #: Those of `feet` that touch the floor only when the robot stumbles.
    knees: tuple[str, ...] = ()

    @property
    def observation_width(self) -> int:
        """Eight values for the torso, two for each joint and one for each foot."""
        return 8 + 2 * len(self.torques) + len(self.feet)


CHEETAH = Robot(
    "half_cheetah.xml",
    torques=tuple(0.9 * gear for gear in (120.0, 90.0, 60.0, 140.0, 60.0, 30.0)),
    feet=("ffoot", "fshin", "fthigh", "bfoot", "bshin", "bthigh"),
    knees=("fshin", "fthigh", "bshin", "bthigh"),
)
ANT = Robot(
    "ant.xml",
    torques=(250.0,) * 8,
    feet=("front_left_foot", "front_right_foot", "left_back_foot", "right_back_foot"),
)


class Simulator:
    """One robot on a flat floor, in a physics world of its own.

    After `reset` or `step`, `position` is the torso's (x, y, z), `pitch` its pitch, and `stumbled` says
    whether one of the robot's `knees` touches the floor.
    """

    def __init__(self, robot: Robot) -> None:
        self._bullet = bullet = require("pybullet", "bullet", "Simulating a robot")
        assets = Path(require("pybullet_data", "bullet", "Simulating a robot").getDataPath())
        self.robot = robot
        self._client = client = bullet.connect(bullet.DIRECT)
        # PyBullet reuses the numbers of closed worlds, so a world must be disconnected exactly once.
        self._disconnect = weakref.finalize(self, bullet.disconnect, physicsClientId=client)

        bullet.resetSimulation(physicsClientId=client)
        bullet.setGravity(0, 0, -9.8, physicsClientId=client)
        bullet.setDefaultContactERP(0.9, physicsClientId=client)
        bullet.setPhysicsEngineParameter(
            deterministicOverlappingPairs=1,
            fixedTimeStep=STEP_SECONDS,
            numSolverIterations=5,
            numSubSteps=4,
            physicsClientId=client,
        )
        (self._floor,) = bullet.loadSDF(str(assets / "plane_stadium.sdf"), physicsClientId=client)
        bullet.changeDynamics(
            self._floor, _BASE, lateralFriction=0.8, restitution=0.5, physicsClientId=client
        )
        (self._body,) = bullet.loadMJCF(
            str(assets / "mjcf" / robot.model),
            flags=bullet.URDF_USE_SELF_COLLISION
            | bullet.URDF_USE_SELF_COLLISION_EXCLUDE_ALL_PARENTS
            | bullet.URDF_GOOGLEY_UNDEFINED_COLORS,
            physicsClientId=client,
        )

        self._links = list(range(bullet.getNumJoints(self._body, physicsClientId=client)))
        joints = [bullet.getJointInfo(self._body, link, physicsClientId=client) for link in self._links]
        link_named = {joint[12].decode(): joint[0] for joint in joints}
        motors = [joint for joint in joints if not joint[1].startswith((b"ignore", b"jointfix"))]
        self._motors = [joint[0] for joint in motors]
        self._ranges = [(joint[8], joint[9] - joint[8]) for joint in motors]
        self._torso = link_named.get("torso", _BASE)
        self._feet = [link_named[name] for name in robot.feet]
        self._knees = [link_named[name] for name in robot.knees]
        for link in self._links:  # Joints are loaded with their brakes on.
            bullet.setJointMotorControl2(
                self._body,
                link,
                bullet.POSITION_CONTROL,
                positionGain=0.1,
                velocityGain=0.1,
                force=0,
                physicsClientId=client,
            )
        # Every episode restores this state, the first too, or the first would differ in its last bits.
        self._start = bullet.saveState(physicsClientId=client)

    @property
    def closed(self) -> bool:
        """Whether the world has been freed."""
        return not self._disconnect.alive

    def close(self) -> None:
        """Free the world. Closing again does nothing."""
        self._disconnect()

    def reset(self, rng: np.random.Generator) -> list[float]:
        """Put the robot at the origin with slightly bent joints, and return what it senses."""
        self._bullet.restoreState(self._start, physicsClientId=self._client)
        for motor, angle in zip(self._motors, rng.uniform(-0.1, 0.1, len(self._motors)), strict=True):
            self._bullet.resetJointState(self._body, motor, angle, 0.0, physicsClientId=self._client)
        self._contacts = [False] * len(self._feet)
        self.stumbled = False
        self._start_height: float | None = None
        return self._sense()

    def step(self, action: list[float]) -> list[float]:
        """Drive the motors for one step with values in [-1, 1], and return what the robot senses."""
        bullet, client = self._bullet, self._client
        forces = [torque * value for torque, value in zip(self.robot.torques, action, strict=True)]
        bullet.setJointMotorControlArray(
            self._body, self._motors, bullet.TORQUE_CONTROL, forces=forces, physicsClientId=client
        )
        bullet.stepSimulation(client)
        sensed = self._sense()  # Before the contacts are read: the observed ones lag by a step.
        touching = {
            point[3] for point in bullet.getContactPoints(self._body, self._floor, physicsClientId=client)
        }
        self._contacts = [foot in touching for foot in self._feet]
        self.stumbled = not touching.isdisjoint(self._knees)
        return sensed

    def draw(self) -> np.ndarray:
        """A (`FRAME_HEIGHT`, `FRAME_WIDTH`, 3) uint8 picture from a camera that follows the torso."""
        bullet = self._bullet
        view = bullet.computeViewMatrixFromYawPitchRoll(
            (*self.position[:2], 0.4), distance=2.2, yaw=0, pitch=-20, roll=0, upAxisIndex=2
        )
        lens = bullet.computeProjectionMatrixFOV(50, FRAME_WIDTH / FRAME_HEIGHT, nearVal=0.1, farVal=100)
        pixels = bullet.getCameraImage(
            FRAME_WIDTH,
            FRAME_HEIGHT,
            view,
            lens,
            flags=bullet.ER_NO_SEGMENTATION_MASK,
            physicsClientId=self._client,
        )[2]
        return np.array(pixels, dtype=np.uint8).reshape(FRAME_HEIGHT, FRAME_WIDTH, 4)[:, :, :3].copy()

    def _sense(self) -> list[float]:
        """The base observation, not yet clipped to `OBSERVATION_LIMIT`."""
        bullet, client, body = self._bullet, self._client, self._body
        links = bullet.getLinkStates(body, self._links, physicsClientId=client)
        parts = [link[0] for link in links]
        if self._torso == _BASE:
            self.position, orientation = bullet.getBasePositionAndOrientation(body, client)
            vx, vy, vz = bullet.getBaseVelocity(body, client)[0]
            parts.append(self.position)
        else:
            torso = bullet.getLinkState(body, self._torso, computeLinkVelocity=1, physicsClientId=client)
            self.position, orientation, (vx, vy, vz) = torso[0], torso[1], torso[6]
        roll, self.pitch, yaw = bullet.getEulerFromQuaternion(orientation)
        if self._start_height is None:
            self._start_height = self.position[2]

        # The heading is taken from the mean position of all parts, and the floor, at the origin, is one.
        xs, ys, _ = zip(*parts, strict=True)
        count = len(parts) + 1
        heading = math.atan2(-sum(ys) / count, _BEACON_X - sum(xs) / count) - yaw
        cos, sin = math.cos(yaw), math.sin(yaw)
        sensed = [
            self.position[2] - self._start_height,
            math.sin(heading),
            math.cos(heading),
            0.3 * (cos * vx + sin * vy),
            0.3 * (cos * vy - sin * vx),
            0.3 * vz,
            roll,
            self.pitch,
        ]
        joints = bullet.getJointStates(body, self._motors, client)
        for joint, (lowest, span) in zip(joints, self._ranges, strict=True):
            sensed += (2 * (joint[0] - lowest) / span - 1, 0.1 * joint[1])
        sensed += self._contacts
        return sensed
