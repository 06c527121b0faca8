"""`PIDM-Robosuite-v0`: six tasks of robosuite (Zhu et al., 2020) for a Panda arm."""

import logging
import os
import sys
from types import ModuleType
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from pidm_envs.arguments import check_choice, check_integer
from pidm_envs.arms.base import ArmTask
from pidm_envs.arms.drawing import BACKEND, Renderer
from pidm_envs.arms.robosuite_demonstrators import CanMover, DoorOpener, Lifter, NutFitter, Stacker
from pidm_envs.contracts import PRIVILEGED
from pidm_envs.extras import INSTALL, MissingExtraError, require
from pidm_envs.seeding import seeded_globally

TASKS = {  # the library's name, the keys of the objects, and our demonstrator
    "Lift": ("Lift", ["cube"], Lifter),
    "Stack": ("Stack", ["red_cube", "green_cube"], Stacker),
    "Can": ("PickPlaceCan", ["can"], CanMover),
    "Square": ("NutAssemblySquare", ["square_nut"], NutFitter),
    "Door": ("Door", ["door", "handle"], DoorOpener),
    "NutAssembly": ("NutAssembly", ["square_nut", "round_nut"], NutFitter),
}
BODIES = {
    "cube": "cube_main",
    "red_cube": "cubeA_main",
    "green_cube": "cubeB_main",
    "can": "Can_main",
    "square_nut": "SquareNut_main",
    "round_nut": "RoundNut_main",
    "door": "Door_door",
    "handle": "Door_latch",
    "hand": "gripper0_eef",
}
SITES = {"handle": "Door_handle"}  # the points that are observed in place of a body's origin
FEATURE = "PIDM-Robosuite-v0"
CAMERA = "agentview"
COLLISION_GROUP = 0  # of geoms, which are not drawn


class Robosuite(ArmTask, EzPickle):
    """robosuite's `task`: Lift, Stack, Can, Square, Door or NutAssembly, with its reward and test of success.

    The action goes to its ``OSC_POSE`` controller 20 times a second. It is the hand's motion in units of
    5 cm, its turn as a rotation vector in units of 0.5 rad, and the fingers, which 1 closes and -1 opens.

    The observation has seven ``joints`` in radians, the ``gripper``'s opening in metres, and the ``hand`` as
    (x, y, z) in metres and a quaternion (w, x, y, z). ``sees="poses"`` adds such a pose for each object in
    `TASKS`. ``sees="camera"`` adds ``agentview``, a picture of `image_size` pixels a side.
    ``info["privileged"]`` always has the arm and the poses.

    Unlike in robosuite, Lift's cube keeps its size from one episode to the next. The limit is 700 steps.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    robot = "panda"

    def __init__(
        self, task: str = "Lift", sees: str = "poses", image_size: int = 224, render_mode: str | None = None
    ) -> None:
        EzPickle.__init__(self, task, sees, image_size, render_mode)
        check_choice("task", task, list(TASKS))
        check_choice("sees", sees, ["poses", "camera"])
        check_integer("image_size", image_size, 16, 2048)
        super().__init__(7, render_mode)
        name, self._objects, demonstrator = TASKS[task]
        self.task, self.experts = f"robosuite-{task}", {"expert": demonstrator}
        self.sees, self.image_size = sees, image_size
        library = _import_robosuite()
        with seeded_globally(0):
            self._simulator = library.make(
                name,
                robots="Panda",
                controller_configs=library.load_controller_config(default_controller="OSC_POSE"),
                has_offscreen_renderer=False,
                use_camera_obs=False,
                use_object_obs=False,
                ignore_done=True,
                hard_reset=False,  # which would compile the model again for each episode
            )
            self._simulator.reset()  # hides the markers
        self._model, self._data = self._simulator.sim.model._model, self._simulator.sim.data._data
        self._renderer: Renderer | None = None
        seen = self._poses() if sees == "poses" else self._arm()
        spaces: dict[str, gym.Space] = {key: gym.spaces.Box(-np.inf, np.inf, seen[key].shape) for key in seen}
        if sees == "camera":
            spaces[CAMERA] = gym.spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(spaces)

    def observe_state(self, state: np.ndarray) -> dict[str, np.ndarray]:
        """Set a state as robosuite's recordings store it (time, positions, velocities), and observe it."""
        if np.shape(state) != (shape := (1 + self._model.nq + self._model.nv,)):
            raise ValueError(f"a state of {self.task} has shape {shape}, not {np.shape(state)}")
        self._simulator.sim.set_state_from_flattened(state)
        return self._observe()

    def close(self) -> None:
        """Free the renderer."""
        if self._renderer is not None:
            self._renderer.close()
        self._renderer = None

    def _begin(self) -> dict[str, np.ndarray]:
        with seeded_globally(int(self.np_random.integers(2**32))):
            self._simulator.reset()
        return self._observe()

    def _advance(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool]:
        _, reward, _, _ = self._simulator.step(action)
        success = self._simulator._check_success()
        return self._observe(), reward, success

    def _pose(self, key: str) -> np.ndarray:
        """The position and the quaternion, which never jumps to its negative within an episode."""
        body = self._data.body(BODIES[key])
        position = self._data.site(SITES[key]).xpos if key in SITES else body.xpos
        return np.append(position, body.xquat).astype(np.float32)

    def _arm(self) -> dict[str, np.ndarray]:
        joints = self._data.qpos[:9].astype(np.float32)  # the last two are the fingers
        return {"joints": joints[:7], "gripper": joints[7:8] - joints[8:], "hand": self._pose("hand")}

    def _poses(self) -> dict[str, np.ndarray]:
        return self._arm() | {key: self._pose(key) for key in self._objects}

    def _observe(self) -> dict[str, np.ndarray]:
        self._simulator.sim.forward()
        return self._poses() if self.sees == "poses" else self._arm() | {CAMERA: self._draw()}

    def _draw(self) -> np.ndarray:
        if self._renderer is None:
            self._renderer = Renderer(self._model, self.image_size, self.image_size)
            self._renderer.options.geomgroup[COLLISION_GROUP] = False
        return self._renderer.draw(self._data, CAMERA)

    def _info(self, success: bool) -> dict[str, Any]:
        return super()._info(success) | {PRIVILEGED: self._poses()}


def _import_robosuite() -> ModuleType:
    """Import it without its advice on a file of macros, and without its choice of an OpenGL backend."""
    require("mujoco", "robosuite", FEATURE)  # first, as it too reads the backend's variable
    # robosuite sets the variable to EGL and loads that, unless it names GLX, which loads nothing until used.
    backend = {BACKEND: os.environ.get(BACKEND, "glx")} if sys.platform == "linux" else {}
    logger = logging.getLogger("robosuite_logs")
    with mock.patch.dict(os.environ, backend), mock.patch.object(logger, "disabled", True):
        library = require("robosuite", "robosuite", FEATURE)
    if not library.__version__.startswith("1.4."):  # 1.5 has other controllers and names
        raise MissingExtraError(
            f"{FEATURE} needs robosuite 1.4, not {library.__version__}. Run: {INSTALL['robosuite']}"
        )
    return library
