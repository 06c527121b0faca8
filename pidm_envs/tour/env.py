"""`PIDM-Tour-v0`: follow a long route through a 3D level, seeing nothing but a video stream."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from pidm_envs.arguments import check_amount, check_choice, check_integer, read_sticks
from pidm_envs.contracts import PRIVILEGED, SCORE, Expert
from pidm_envs.tour.demonstrator import Player
from pidm_envs.tour.level import PICKUPS, START
from pidm_envs.tour.milestones import MILESTONES, STILL, Pose
from pidm_envs.tour.stream import Stream
from pidm_envs.tour.world import FPS, World
from pidm_envs.window import Window

RENDER_SIZE = 224  # pixels: the most that one core draws at well over 30 frames a second
START_SPREAD, START_TURN = 0.7, 0.35  # metres and radians, either way
FALLEN = -1.0  # metres


class Tour(gym.Env, EzPickle):
    """The action is (right, forward, turn right, look up), and movement is relative to the camera.

    Each milestone earns 1. An episode ends at the last one or in a fall from the ramp, and is cut off
    after `patience` steps without one. ``info["privileged"]`` is (x, y, z, yaw, tilt, milestones reached).
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": FPS}  # noqa: RUF012
    task = "tour"
    milestones = tuple(MILESTONES)
    experts: ClassVar[Mapping[str, Callable[[], Expert]]] = {"expert": Player, "noisy": Player}

    def __init__(
        self,
        image_size: int = 64,
        latency: int = 3,
        repeats: float = 0.1,
        artefacts: float = 0.5,
        patience: int = 300,
        render_mode: str | None = None,
    ) -> None:
        EzPickle.__init__(self, image_size, latency, repeats, artefacts, patience, render_mode)
        check_integer("image_size", image_size, 16, 1024)
        check_integer("latency", latency, 0, FPS)
        check_amount("repeats", repeats, 1)
        check_amount("artefacts", artefacts, 1)
        check_integer("patience", patience, 1, 10**6)
        check_choice("render_mode", render_mode, [None, *self.metadata["render_modes"]])
        self.image_size, self.patience, self.render_mode = image_size, patience, render_mode
        self._connection = int(latency), repeats, artefacts
        self.observation_space = gym.spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (4,), np.float32)
        self._window = Window("Tour", FPS) if render_mode == "human" else None
        self._world = World()
        self._playing = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start in the alcove, facing its back wall."""
        if options:
            raise ValueError(f"unknown reset option {next(iter(options))!r}; Tour has none")
        super().reset(seed=seed)
        if self._world.closed:
            self._world = World()
        x, y, turn = self.np_random.uniform(-1, 1, 3).tolist()
        yaw = math.remainder(math.pi + START_TURN * turn, math.tau)
        self._world.reset(START[0] + START_SPREAD * x, START[1] + START_SPREAD * y, yaw)
        self._stream = Stream(np.random.default_rng(self.np_random.integers(2**63)), *self._connection)
        self._reached = self._rested = self._waited = 0
        self._playing = True
        return self._observe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Play a thirtieth of a second. The action is clipped to [-1, 1]."""
        world = self._live_world()
        arrived = self._stream.deliver(read_sticks(action, 4))
        world.step(*arrived)
        self._rested = self._rested + 1 if math.hypot(*arrived[:2]) <= STILL else 0
        self._waited += 1
        pose, reward = Pose(*world.feet, world.yaw, self._rested), 0.0
        if self._reached < len(MILESTONES) and MILESTONES[name := self.milestones[self._reached]](pose):
            self._reached, self._rested, self._waited, reward = self._reached + 1, 0, 0, 1.0
            if name == "hit the gong":
                world.light_gong(True)
            for number in (n for n, pickup in enumerate(PICKUPS) if pose.near(pickup)):
                world.take_pickup(number)
        observation, info = self._observe()
        terminated = self._reached == len(MILESTONES) or pose.z < FALLEN
        return observation, reward, terminated, self._waited >= self.patience, info

    def render(self) -> Any:
        """The camera's view, larger than the observation and without the stream's faults."""
        if self.render_mode is None:
            gym.logger.warn("render() draws nothing unless the environment is made with a render_mode")
            return None
        frame = self._live_world().draw(RENDER_SIZE)
        return frame if self._window is None else self._window.show(frame.repeat(3, 0).repeat(3, 1))

    def close(self) -> None:
        """Free the physics world and the window. A later `reset` makes new ones."""
        self._playing = False
        self._world.close()
        if self._window is not None:
            self._window.close()

    def _live_world(self) -> World:
        if not self._playing:
            raise gym.error.ResetNeeded("the environment is new or closed; call reset() first")
        return self._world

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        world = self._world
        if self._window is not None:
            self.render()
        pose = np.array([*world.feet, world.yaw, world.tilt, self._reached])
        frame = self._stream.receive(lambda: world.draw(self.image_size))
        return frame, {SCORE: self._reached / len(MILESTONES), PRIVILEGED: pose}
