"""The level in PyBullet: a character that walks, falls and bumps into things, and the camera behind it."""

import math
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pidm_envs.extras import require
from pidm_envs.tour import level
from pidm_envs.tour.level import Block, Point
from pidm_envs.tour.textures import paint

FPS = 30
SPEED = 3.5  # metres a second, at full stick
VELOCITY_GAIN = 0.35  # the share of the gap to the wanted velocity that a step closes
TURN_RATE, TILT_RATE = 2.5, 1.0  # radians a second, at full stick
TILT, TILT_RANGE = -0.25, (-0.9, 0.15)  # the camera's, at the start and at most; negative looks down
RADIUS = 0.35  # of the character
CAMERA_DISTANCE, EYE_HEIGHT = 2.6, 1.5  # metres: the camera looks at a point this far above the feet
FIELD_OF_VIEW = 80.0  # degrees
SKY = (28, 32, 48)
GONG_COLOURS = (0.75, 0.45, 0.1, 1), (1, 1, 0.75, 1)  # before and after it is hit
_LEVEL = 2  # the collision group of what the camera must stay in front of
_AWAY = (0, 0, -1000)
_UPRIGHT = (0, 0, 0, 1)


class World:
    """One level in a physics world of its own. `yaw` is anticlockwise from east, and `feet` is (x, y, z)."""

    def __init__(self) -> None:
        self._bullet = require("pybullet", "bullet", "PIDM-Tour-v0")
        self._client = self._bullet.connect(self._bullet.DIRECT)
        self._disconnect = weakref.finalize(self, self._bullet.disconnect, physicsClientId=self._client)
        self._call("setGravity", 0, 0, -9.8)
        self._call("setPhysicsEngineParameter", fixedTimeStep=1 / FPS, deterministicOverlappingPairs=1)
        self._build_level()
        cross = [Block((-w, w), (-d, d), (z, z + h), 0) for w, d, z, h in _CROSS]
        self._pickups = [self._prop(_faces(cross), (0.1, 1, 0.3, 1)) for _ in level.PICKUPS]
        self._gong = self._prop(_disc(), GONG_COLOURS[0])
        self._place(self._gong, level.GONG)
        self._figure = [self._prop(_faces([part]), colour) for part, colour in _FIGURE]
        self._ball = self._call("createCollisionShape", self._bullet.GEOM_SPHERE, radius=RADIUS)
        self._invisible = self._mesh([np.zeros((4, 3))])  # or the collision shape would be drawn
        self._body = self._call("createMultiBody", 1, self._ball, self._invisible, useMaximalCoordinates=True)
        self._call("changeDynamics", self._body, -1, lateralFriction=0, linearDamping=0)

    @property
    def closed(self) -> bool:
        return not self._disconnect.alive

    def close(self) -> None:
        self._disconnect()

    def reset(self, x: float, y: float, yaw: float) -> None:
        """Put everything back, with the character at rest on the ground floor."""
        self._place(self._body, (0, 0, 1000))
        self._call("performCollisionDetection")  # forgets the last episode's contacts
        self._place(self._body, (x, y, RADIUS))
        for body, position in zip(self._pickups, level.PICKUPS, strict=True):
            self._place(body, position)
        self.light_gong(False)
        self.feet, self.yaw, self.tilt, self._velocity = (x, y, 0.0), yaw, TILT, (0.0, 0.0, 0.0)

    def step(self, right: float, forward: float, turn: float, look_up: float) -> None:
        """One frame's movement, relative to the camera. Each argument is from -1 to 1."""
        self.yaw = math.remainder(self.yaw - turn * TURN_RATE / FPS, math.tau)
        self.tilt = min(max(self.tilt + look_up * TILT_RATE / FPS, TILT_RANGE[0]), TILT_RANGE[1])
        pace, cos, sin = SPEED / max(math.hypot(right, forward), 1), math.cos(self.yaw), math.sin(self.yaw)
        east, north, up = self._velocity
        east += VELOCITY_GAIN * (pace * (forward * cos + right * sin) - east)
        north += VELOCITY_GAIN * (pace * (forward * sin - right * cos) - north)
        self._call("resetBaseVelocity", self._body, (east, north, min(up, 0)), (0, 0, 0))
        self._call("stepSimulation")
        self._velocity = self._call("getBaseVelocity", self._body)[0]
        x, y, z = self._call("getBasePositionAndOrientation", self._body)[0]
        self.feet = x, y, z - RADIUS

    def take_pickup(self, number: int) -> None:
        self._place(self._pickups[number], _AWAY)

    def light_gong(self, lit: bool) -> None:
        self._call("changeVisualShape", self._gong, -1, rgbaColor=GONG_COLOURS[lit])

    def draw(self, side: int) -> np.ndarray:
        """The camera's (side, side, 3) uint8 view."""
        for part in self._figure:
            self._place(part, self.feet, (0, 0, math.sin(self.yaw / 2), math.cos(self.yaw / 2)))
        focus, flat = np.add(self.feet, (0, 0, EYE_HEIGHT)), math.cos(self.tilt)
        ahead = np.array([flat * math.cos(self.yaw), flat * math.sin(self.yaw), math.sin(self.tilt)])
        clear = self._call("rayTest", focus, focus - CAMERA_DISTANCE * ahead, collisionFilterMask=_LEVEL)[0][
            2
        ]
        eye = focus - 0.9 * clear * CAMERA_DISTANCE * ahead  # a wall behind the character pulls the camera in
        _, _, pixels, depth, _ = self._call(
            "getCameraImage",
            side,
            side,
            self._bullet.computeViewMatrix(eye, focus + ahead, (0, 0, 1)),
            self._bullet.computeProjectionMatrixFOV(FIELD_OF_VIEW, 1, 0.05, 60),
            lightDirection=(-0.5, -0.3, 1),
            lightAmbientCoeff=0.8,
            lightDiffuseCoeff=0.25,
            lightSpecularCoeff=0,
            renderer=self._bullet.ER_TINY_RENDERER,
            flags=self._bullet.ER_NO_SEGMENTATION_MASK,
        )
        frame = np.array(pixels, dtype=np.uint8).reshape(side, side, 4)[:, :, :3].copy()
        frame[np.reshape(depth, (side, side)) > 0.99999] = SKY
        return frame

    def _build_level(self) -> None:
        panels = list(level.panels())
        with tempfile.TemporaryDirectory() as folder:  # PyBullet reads textures only from files
            for number, panel in enumerate(panels):
                path = Path(folder, f"{number}.png")
                paint(panel, number).save(path, compress_level=0)
                body, texture = (
                    self._prop([panel.corners], (1, 1, 1, 1)),
                    self._call("loadTexture", str(path)),
                )
                self._call("changeVisualShape", body, -1, textureUniqueId=texture)
        quads = [panel.corners for panel in panels]
        shape = self._call("createCollisionShape", self._bullet.GEOM_MESH, **_triangles(quads))
        solid = self._call("createMultiBody", 0, shape, self._mesh([np.zeros((4, 3))]))
        self._call("setCollisionFilterGroupMask", solid, -1, _LEVEL, -1)

    def _prop(self, quads: Sequence[np.ndarray], colour: Sequence[float]) -> int:
        """Make a body that is drawn but has no collisions, and return its id."""
        body: int = self._call("createMultiBody", 0, -1, self._mesh(quads), useMaximalCoordinates=True)
        self._call("changeVisualShape", body, -1, rgbaColor=colour)
        return body

    def _mesh(self, quads: Sequence[np.ndarray]) -> Any:
        normals = np.repeat([np.cross(quad[1] - quad[0], quad[3] - quad[0]) for quad in quads], 4, axis=0)
        normals = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-9)
        uvs = [(0, 0), (1, 0), (1, 1), (0, 1)] * len(quads)
        given = {"uvs": uvs, "normals": normals.tolist(), **_triangles(quads)}
        return self._call("createVisualShape", self._bullet.GEOM_MESH, **given)

    def _place(self, body: int, position: Point, turned: Sequence[float] = _UPRIGHT) -> None:
        self._call("resetBasePositionAndOrientation", body, position, turned)

    def _call(self, function: str, *arguments: Any, **named: Any) -> Any:
        return getattr(self._bullet, function)(*arguments, **named, physicsClientId=self._client)


# Half width, half depth, bottom and height of a pickup's three bars.
_CROSS = (0.15, 0.15, 0.4, 1.2), (0.6, 0.15, 0.85, 0.3), (0.15, 0.6, 0.85, 0.3)
_FIGURE = (
    (Block((-0.1, 0.1), (-0.15, 0.15), (0, 0.45), 0), (0.15, 0.15, 0.3, 1)),
    (Block((-0.13, 0.13), (-0.24, 0.24), (0.45, 0.95), 0), (0.95, 0.35, 0.1, 1)),
    (Block((-0.11, 0.11), (-0.11, 0.11), (0.97, 1.2), 0), (0.95, 0.8, 0.65, 1)),
)


def _faces(solids: Sequence[Block]) -> list[np.ndarray]:
    return [face for solid in solids for face in level.faces(solid)]


def _disc() -> list[np.ndarray]:
    """The gong, facing west."""
    rim = [(0, math.cos(angle), 1.3 - math.sin(angle)) for angle in np.linspace(0, math.tau, 13)]
    return [np.array([(0, 0, 1.3), *rim[first : first + 3]]) for first in range(0, 12, 2)]


def _triangles(quads: Sequence[np.ndarray]) -> dict[str, list[Any]]:
    indices = [4 * number + corner for number in range(len(quads)) for corner in (0, 1, 2, 0, 2, 3)]
    return {"vertices": np.concatenate(quads).tolist(), "indices": indices}
