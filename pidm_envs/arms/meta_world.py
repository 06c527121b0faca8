"""`PIDM-MetaWorld-v0`: the 50 tasks of Meta-World (Yu et al., 2019), with their scripts as demonstrators."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from pidm_envs.arguments import check_amount, check_choice, check_integer
from pidm_envs.arms.base import ArmTask
from pidm_envs.arms.disturbances import SmoothNoise, loose_object, move_object
from pidm_envs.arms.drawing import Renderer, draw
from pidm_envs.arms.sawyer import make_sawyer, task_names
from pidm_envs.contracts import PRIVILEGED, SUCCESS

MOVE_AT = 5  # steps into the episode, by when the hand cannot have reached an object


class MetaWorld(ArmTask, EzPickle):
    """One Meta-World `task`, with the goal shown and the positions drawn anew from each reset's seed.

    The observation is the hand (0:3), the gripper's opening (3), two objects as position and quaternion
    (4:11 and 11:18, zeros if absent), all of that for the last step (18:36), and the goal (36:39), in metres.
    The action is the hand's motion, in centimetres a step, and the gripper's effort.

    ``info["success"]`` is Meta-World's own test, and the score is 1 once that has held. An episode terminates
    ten steps after its first success, or is cut off at 250 steps.

    `action_noise` is the standard deviation of noise that is added to the three motion actions after they
    are clipped. It is first-order autoregressive, with a correlation of 0.9 from step to step.

    `move_object` is a distance in metres. After five steps, the task's loose object (its free joint) is moved
    that far in a random horizontal direction, to a place where it can rest. ``info["object_moved"]`` says
    whether that has happened. Neither option changes a seed's start.

    Frames are `image_size` pixels a side, from one of Meta-World's cameras. With ``sees="camera"``, the
    observation is a Dict of the ``hand``, the ``gripper`` and the pictures of the `cameras`, which show the
    goal as a dot. ``info["privileged"]`` then has the 39 numbers.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 80}  # noqa: RUF012

    def __init__(
        self,
        task: str = "pick-place-v3",
        action_noise: float = 0.0,
        move_object: float = 0.0,
        camera: str = "corner",
        image_size: int = 320,
        render_mode: str | None = None,
        sees: str = "poses",
        cameras: Sequence[str] = ("corner3", "corner4"),
    ) -> None:
        EzPickle.__init__(
            self, task, action_noise, move_object, camera, image_size, render_mode, sees, cameras
        )
        check_choice("sees", sees, ["poses", "camera"])
        check_amount("action_noise", action_noise, 10)
        check_amount("move_object", move_object, 0.5)
        check_integer("image_size", image_size, 16, 2048)
        super().__init__(4, render_mode)
        if task not in (names := task_names()):
            close = difflib.get_close_matches(str(task), names, 3)
            raise ValueError(f"Meta-World has no task {task!r}; try {', '.join(close or names)}")
        self.task, self.action_noise, self.move_object = task, action_noise, move_object
        self.camera = camera
        self.experts = {"expert": partial(Script, task)}
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (39,), np.float64)
        self._simulator = make_sawyer(
            task, render_mode=render_mode, camera_name=camera, width=image_size, height=image_size
        )
        model = self._simulator.model
        self._cameras = ([cameras] if isinstance(cameras, str) else [*cameras]) * (sees == "camera")
        for name in (camera, *self._cameras):
            check_choice("camera", name, [model.camera(i).name for i in range(model.ncam)])
        self._size, self._renderer = image_size, cast(Renderer | None, None)
        if sees == "camera":
            picture = gym.spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
            parts = {name: gym.spaces.Box(-np.inf, np.inf, (n,)) for name, n in (("hand", 3), ("gripper", 1))}
            self.observation_space = gym.spaces.Dict(
                [*(parts | dict.fromkeys(self._cameras, picture)).items()]
            )
        self._loose = loose_object(model)
        if move_object and self._loose is None:
            raise ValueError(f"{task} has no loose object, so move_object must be 0")

    def close(self) -> None:
        """Free the simulator, and the OpenGL context of the pictures."""
        if self._renderer is not None:
            self._renderer.close()
        self._renderer = None
        super().close()

    def _observe(self, state: np.ndarray) -> Any:
        self._state, simulator = state, self._simulator
        if not isinstance(self.observation_space, gym.spaces.Dict):
            return state
        self._renderer = self._renderer or Renderer(simulator.model, self._size, self._size)
        pictures = {it: self._upright(self._renderer.draw(simulator.data, it), it) for it in self._cameras}
        return {"hand": state[:3].astype(np.float32), "gripper": state[3:4].astype(np.float32)} | pictures

    def _begin(self) -> Any:
        places, noise, self._directions = map(np.random.default_rng, self.np_random.integers(2**63, size=3))
        self._noise, self._moved = SmoothNoise(self.action_noise, 3, noise), False
        return self._observe(self._simulator.restart(places))

    def _advance(self, action: np.ndarray) -> tuple[Any, float, bool]:
        if self.action_noise:
            action[:3] = np.clip(action[:3] + self._noise.draw(), -1, 1)
        if self.move_object and self._steps == MOVE_AT and self._loose is not None:
            model, data = self._simulator.model, self._simulator.data
            self._moved = move_object(model, data, self._loose, self.move_object, self._directions)
        observation, reward, _, _, info = self._simulator.step(action)
        return self._observe(observation), reward, info[SUCCESS]

    def _draw(self) -> np.ndarray:
        return self._upright(draw(self._simulator), self.camera)

    def _upright(self, frame: np.ndarray, camera: str) -> np.ndarray:
        upside_down = self._simulator.data.camera(camera).xmat[7] < 0  # the corner cameras are
        return frame[::-1, ::-1].copy() if upside_down else frame

    def _info(self, success: bool) -> dict[str, Any]:
        truth = {PRIVILEGED: self._state} if isinstance(self.observation_space, gym.spaces.Dict) else {}
        return super()._info(success) | {"object_moved": self._moved} | truth


class Script:
    """Meta-World's scripted policy for `task`: a simulated demonstrator, which fails now and then."""

    def __init__(self, task: str) -> None:
        from metaworld.policies import ENV_POLICY_MAP

        policy_class: Any = ENV_POLICY_MAP[task]
        self._policy = policy_class()

    def reset(self, rng: np.random.Generator) -> None:
        """The scripts have no memory."""

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> np.ndarray:
        """The script's action, clipped as the environment would clip it."""
        state = np.array(info.get(PRIVILEGED, observation))  # a copy, as some scripts write to it
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Constant.s. may be too high")
            action = self._policy.get_action(state)
        return np.clip(action, -1, 1, dtype=np.float32)
