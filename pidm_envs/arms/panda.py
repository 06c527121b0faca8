"""`PIDM-Panda-v0`: reach, push, and pick and place, from panda-gym (Gallouédec et al., 2021)."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from pidm_envs.arguments import check_choice, check_integer
from pidm_envs.arms.base import ArmTask
from pidm_envs.arms.panda_demonstrators import Picker, Pusher, Reacher
from pidm_envs.extras import require

TASKS = {  # the library's class, the number of actions, and our demonstrator
    "reach": ("PandaReachEnv", 3, Reacher),
    "push": ("PandaPushEnv", 3, Pusher),
    "pick-and-place": ("PandaPickAndPlaceEnv", 4, Picker),
}


class Panda(ArmTask, EzPickle):
    """panda-gym's `task` ``"reach"``, ``"push"`` or ``"pick-and-place"``, with a simulated demonstrator.

    The observation is the library's Dict. ``observation[0:3]`` is the hand, ``achieved_goal`` is the cube (in
    reach, the hand again), and ``desired_goal`` is where that must go, to within 5 cm. The action is the
    hand's motion, in units of 5 cm, and in pick-and-place also the fingers', where 1 opens them.

    The limit is the library's 50 steps. Unlike there, a start that is already a success is drawn again, and
    an episode terminates ten steps after its first success, so that a demonstration shows the goal's centre.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012
    _start: int | None  # the saved state that episodes begin from, while the world is open

    def __init__(
        self, task: str = "pick-and-place", image_size: int = 320, render_mode: str | None = None
    ) -> None:
        EzPickle.__init__(self, task, image_size, render_mode)
        check_choice("task", task, list(TASKS))
        check_integer("image_size", image_size, 16, 2048)
        self._class_name, actions, demonstrator = TASKS[task]
        super().__init__(actions, render_mode)
        self.task, self.image_size, self.experts = f"panda-{task}", image_size, {"expert": demonstrator}
        self._connect()
        parts = dict(self._simulator.observation_space.spaces)
        # The library declares ±10, which the cube's angular velocity exceeds when the hand strikes it.
        parts["observation"] = gym.spaces.Box(-np.inf, np.inf, parts["observation"].shape, np.float32)
        self.observation_space = gym.spaces.Dict(parts)

    def close(self) -> None:
        """Free the physics world. A later `reset` makes a new one."""
        if self._start is not None:
            super().close()
        self._start = None

    def _connect(self) -> None:
        make = getattr(require("panda_gym.envs", "panda", "The Panda arm"), self._class_name)
        with _silenced():
            self._simulator = make(
                render_width=self.image_size, render_height=self.image_size, render_distance=1.0
            )
        self._simulator.sim.physics_client.setPhysicsEngineParameter(deterministicOverlappingPairs=1)
        self._simulator.reset(seed=0)
        self._start = self._simulator.sim.save_state()

    def _begin(self) -> dict[str, np.ndarray]:
        if self._start is None:
            self._connect()
        # The library's reset keeps the last episode's contacts. They go once the cube has been out of reach.
        world = self._simulator.sim
        world.restore_state(self._start)
        if self.task != "panda-reach":
            world.set_base_pose("object", np.array([0.0, 0.0, 10.0]), np.array([0.0, 0.0, 0.0, 1.0]))
        world.physics_client.performCollisionDetection()
        while True:
            observation, info = self._simulator.reset(seed=int(self.np_random.integers(2**63)))
            if not info["is_success"]:
                return dict(observation)

    def _advance(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool]:
        observation, reward, _, _, info = self._simulator.step(action)
        return observation, reward, info["is_success"]

    def _draw(self) -> np.ndarray:
        return np.asarray(self._simulator.render())


@contextmanager
def _silenced() -> Iterator[None]:
    """Drop what C code prints. PyBullet echoes its options, which would spoil a command's JSON."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
