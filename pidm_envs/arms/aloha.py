"""`PIDM-Aloha-v0`: the two simulated tasks of ALOHA (Zhao et al., 2023), on the model of gym-aloha."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from pidm_envs.arguments import check_choice, check_integer
from pidm_envs.arms.aloha_demonstrators import Handover, Inserter
from pidm_envs.arms.aloha_model import (
    GRIPPERS,
    JOINT_NAMES,
    MODEL_COLUMNS,
    START,
    from_model,
    load_model,
    to_model,
)
from pidm_envs.arms.base import ArmTask
from pidm_envs.arms.drawing import Renderer
from pidm_envs.contracts import PRIVILEGED

# Each object's joint in the model, and the lowest and highest (x, y) at which it starts, in metres.
OBJECTS = {
    "cube": ("red_box_joint", (0.0, 0.4), (0.2, 0.6)),
    "peg": ("red_peg_joint", (0.1, 0.4), (0.2, 0.6)),
    "socket": ("blue_socket_joint", (-0.2, 0.4), (-0.1, 0.6)),
}
TASKS = {"transfer-cube": (("cube",), Handover), "insertion": (("peg", "socket"), Inserter)}
TABLE = ((-0.6, 0.23), (0.6, 0.97))  # the lowest and highest (x, y)
DROP_HEIGHT = 0.05  # metres above the table
GRIPPER_RANGE = (-0.2, 1.2)  # a person's targets overshoot 0 and 1
MAX_CHANGE = 0.1  # radians a step, of a joint's target; wilder jumps make the physics diverge
PHYSICS_STEPS = 10  # of 2 ms, in each step
LEFT_FINGER, RIGHT_FINGER = "vx300s_left/10_left_gripper_finger", "vx300s_right/10_right_gripper_finger"
SOCKET = tuple(f"socket-{wall}" for wall in range(1, 5))
SUCCESS_STAGE = 4


class Aloha(ArmTask, EzPickle):
    """Two ViperX arms pass a cube from right to left (``"transfer-cube"``), or do an ``"insertion"``.

    The action is a target for each of `joint_names`, 50 times a second: the left arm's six joints in radians
    and its gripper, from 0 (closed) to 1 (open), then the right arm's. ``observation["joints"]`` is alike.

    With ``sees="poses"`` the observation also has ``cube``, or ``peg`` and ``socket``, each as (x, y, z) in
    metres and a quaternion (w, x, y, z). With ``sees="camera"`` it has ``top`` instead, a picture of 4 to 3
    that is `image_size` pixels high. ``info["privileged"]`` always has the joints and the poses.
    ``reset(options={"cube": (x, y)})`` places an object.

    The physics, the ranges of the starts and the reward are gym-aloha's. The reward counts stages, and the
    fourth is success: the left hand touches the cube off the table, or the peg touches the pin in the socket.
    Unlike there, the limit is 500 steps, which a person needs, an episode ends a second after success, and
    a joint's target moves by at most 0.1 rad a step.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012
    robot, joint_names, after_success = "aloha", JOINT_NAMES, 50

    def __init__(
        self,
        task: str = "transfer-cube",
        sees: str = "poses",
        image_size: int = 480,
        render_mode: str | None = None,
    ) -> None:
        EzPickle.__init__(self, task, sees, image_size, render_mode)
        check_choice("task", task, list(TASKS))
        check_choice("sees", sees, ["poses", "camera"])
        check_integer("image_size", image_size, 16, 2048)
        self._model = load_model(task)
        import mujoco

        self._data = mujoco.MjData(self._model)
        limits = self._model.actuator_ctrlrange[MODEL_COLUMNS].astype(np.float32)
        limits[GRIPPERS] = GRIPPER_RANGE
        super().__init__(gym.spaces.Box(limits[:, 0], limits[:, 1]), render_mode)
        self._objects, demonstrator = TASKS[task]
        self.task, self.sees, self.experts = f"aloha-{task}", sees, {"expert": demonstrator}
        self.reset_options = self._objects
        self._picture_size = (image_size, round(image_size * 4 / 3))
        self._renderer: Renderer | None = None
        seen: dict[str, gym.Space] = {name: gym.spaces.Box(-np.inf, np.inf, (7,)) for name in self._objects}
        if sees == "camera":
            seen = {"top": gym.spaces.Box(0, 255, (*self._picture_size, 3), np.uint8)}
        self.observation_space = gym.spaces.Dict({"joints": gym.spaces.Box(-np.inf, np.inf, (14,)), **seen})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """A crash that makes the physics diverge terminates the episode, at its last sound state."""
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or self._diverged, truncated, info

    @property
    def _diverged(self) -> bool:
        return bool(self._data.warning.number.any())

    def close(self) -> None:
        """Free the renderer."""
        if self._renderer is not None:
            self._renderer.close()
        self._renderer = None

    def _begin(self) -> dict[str, np.ndarray]:
        import mujoco

        mujoco.mj_resetData(self._model, self._data)
        self._data.qpos[: len(START)] = self._data.ctrl[:] = START
        for name in self._objects:
            joint, low, high = OBJECTS[name]
            place = _read_place(name, self._options.get(name, self.np_random.uniform(low, high)))
            self._data.joint(joint).qpos = [*place, DROP_HEIGHT, 1, 0, 0, 0]
        mujoco.mj_forward(self._model, self._data)
        return self._observe()

    def _advance(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool]:
        import mujoco

        targets, before = self._data.ctrl, self._data.qpos.copy()
        targets[:] = np.clip(to_model(action), targets - MAX_CHANGE, targets + MAX_CHANGE)
        mujoco.mj_step(self._model, self._data, PHYSICS_STEPS)
        if self._diverged:  # MuJoCo has then put everything at the model's default pose
            self._data.qpos[:] = before
        mujoco.mj_step1(self._model, self._data)  # brings the contacts and the picture up to the new state
        stage = self._stage()
        return self._observe(), stage, stage == SUCCESS_STAGE

    def _stage(self) -> int:
        """gym-aloha's reward: the number of the last of four conditions that holds, or 0."""
        pairs = [{self._model.geom(geom).name for geom in pair} for pair in self._data.contact.geom]

        def touches(geom: str, *others: str) -> bool:
            return any({geom, other} in pairs for other in others)

        if "cube" in self._objects:
            right, left = touches("red_box", RIGHT_FINGER), touches("red_box", LEFT_FINGER)
            lifted = not touches("red_box", "table")
            stages = [right, right and lifted, left, left and lifted]
        else:
            held = touches("red_peg", RIGHT_FINGER) and touches(LEFT_FINGER, *SOCKET)
            lifted = not touches("table", "red_peg", *SOCKET)
            stages = [
                held,
                held and lifted,
                lifted and touches("red_peg", *SOCKET),
                touches("red_peg", "pin"),
            ]
        return max(number * reached for number, reached in enumerate(stages, start=1))

    def _poses(self) -> dict[str, np.ndarray]:
        poses = {name: self._data.joint(OBJECTS[name][0]).qpos.astype(np.float32) for name in self._objects}
        return {"joints": from_model(self._data.qpos), **poses}

    def _observe(self) -> dict[str, np.ndarray]:
        if self.sees == "poses":
            return self._poses()
        return {"joints": from_model(self._data.qpos), "top": self._draw()}

    def _draw(self) -> np.ndarray:
        if self._renderer is None:
            self._renderer = Renderer(self._model, *self._picture_size, shadows=True)
        return self._renderer.draw(self._data, "top")

    def _info(self, success: bool) -> dict[str, Any]:
        return super()._info(success) | {PRIVILEGED: self._poses()}


def _read_place(name: str, place: Any) -> np.ndarray:
    point, (low, high) = np.asarray(place), TABLE
    if point.shape != (2,) or point.dtype.kind not in "iuf" or not np.all((low <= point) & (point <= high)):
        raise ValueError(f"{name} must be an (x, y) on the table, from {low} to {high} metres, not {place!r}")
    return point
