"""The environment: its options, spaces and observations."""

import math
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from pidm_envs.arguments import check_amount, check_choice, check_integer
from pidm_envs.arms.base import ArmTask
from pidm_envs.arms.drawing import Renderer
from pidm_envs.arms.so101.arm import JOINTS, RATE, to_radians, to_units
from pidm_envs.arms.so101.cameras import FIXED, WRIST, Mess, add_cameras, add_mess, degrade
from pidm_envs.arms.so101.demonstrator import Demonstrator
from pidm_envs.arms.so101.faults import ROUGH, Delay, Faults
from pidm_envs.arms.so101.tasks import TASKS
from pidm_envs.arms.so101.world import World, build_scene
from pidm_envs.contracts import PRIVILEGED

CAMERAS = {"fixed": (FIXED,), "wrist": (WRIST,), "both": (FIXED, WRIST)}
LOW = np.array([-110, -100, -96.8, -95, -157.2, 0], np.float32)  # the model's limits
HIGH = np.array([110, 100, 96.8, 95, 162.7, 100], np.float32)
HOME = np.array([0.0, -55.0, 33.0, 87.0, 0.0, 5.0])  # drawn back, with the hand above the table
HOME_SPREAD = 3.0  # by which each joint's start differs from that, at most
MOVE_AT = 15  # steps into the episode, by when a demonstrator has not reached an object
MAX_SEED = 2**63 - 1


class SO101(ArmTask, EzPickle):
    """An SO-101 arm at a table, with the items placed anew from each reset's seed.

    The task is done, and the reward is 1, while every object rests in its place and no finger touches it.
    `task` is one of these:

    - ``"pick-place"``: put the ``cube`` on the round ``goal``. Both lie within 15 × 20 cm.
    - ``"stack"``: put the ``cube`` on the ``base_cube``.
    - ``"sort"``: put ``red_cube`` and ``red_cylinder`` on ``red_goal``, and ``blue_cube`` on ``blue_goal``.
    - ``"insert"``: turn the ``peg`` and put it in the ``socket``, which leaves 3 mm on each side.

    An action is six joint targets, 30 times a second, in LeRobot's order (`joint_names`) and units: degrees,
    and the gripper from 0 (closed) to 100. The observation is a Dict, with the measured ``joints`` in the
    same form. With ``sees="poses"``, each item's name holds its position in metres from the arm's base
    (x ahead, y left, z up) and its quaternion (w, x, y, z). With ``sees="camera"``, ``fixed_camera`` and
    ``wrist_camera`` hold pictures of `image_size` pixels a side, as `cameras` asks: ``"fixed"``, ``"wrist"``
    or ``"both"``. `camera_seed` places the fixed camera, whose view `render` also gives.
    ``info["privileged"]`` always has the true joints and poses.

    With `rough`, each servo's zero is off by up to 3°, the same in every episode with one `arm_seed`. Joints
    have 1° of play, targets arrive a step late, measurements have noise, and poses and pictures come two
    steps late. Pictures are also distorted and compressed, and show textures, clutter and changing light.

    `move_object` is a distance in metres. After 15 steps, the task's first object is moved that far, to a
    place where it might have started. ``info["object_moved"]`` says whether that has happened. Only `task`
    changes where a seed puts the items.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": RATE}  # noqa: RUF012
    robot = "so101"
    joint_names = tuple(f"{joint}.pos" for joint in JOINTS)

    def __init__(
        self,
        task: str = "pick-place",
        sees: str = "poses",
        rough: bool = False,
        move_object: float = 0.0,
        cameras: str = "fixed",
        image_size: int = 224,
        camera_seed: int = 0,
        arm_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        EzPickle.__init__(
            self, task, sees, rough, move_object, cameras, image_size, camera_seed, arm_seed, render_mode
        )
        check_choice("task", task, list(TASKS))
        check_choice("sees", sees, ["poses", "camera"])
        check_choice("cameras", cameras, list(CAMERAS))
        if cameras != "fixed" and sees != "camera":
            raise ValueError(f"cameras={cameras!r} needs sees='camera'")
        if not isinstance(rough, bool | np.bool_):
            raise ValueError(f"rough must be True or False, not {rough!r}")
        check_amount("move_object", move_object, 0.1)
        self.image_size = check_integer("image_size", image_size, 16, 2048)
        self.task, self.sees, self.rough, self.move_object = f"so101-{task}", sees, rough, move_object

        self._faults = ROUGH if rough else Faults()
        self._offsets = self._faults.offsets(check_integer("arm_seed", arm_seed, 0, MAX_SEED))
        scene = build_scene(TASKS[task], math.radians(self._faults.play))
        add_cameras(scene, check_integer("camera_seed", camera_seed, 0, MAX_SEED))
        if rough:
            add_mess(scene, TASKS[task])
        self._world = World(TASKS[task], scene)
        self._cameras = CAMERAS[cameras] if sees == "camera" else ()
        self._renderer: Renderer | None = None  # made for the first picture

        super().__init__(gym.spaces.Box(LOW, HIGH), render_mode)
        self.experts = {"expert": partial(Demonstrator, TASKS[task], self.action_space)}
        spaces: dict[str, gym.Space] = {"joints": gym.spaces.Box(-np.inf, np.inf, (6,))}
        for camera in self._cameras:
            spaces[camera] = gym.spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
        if sees == "poses":
            spaces |= {item.name: gym.spaces.Box(-np.inf, np.inf, (7,)) for item in TASKS[task].items}
        self.observation_space = gym.spaces.Dict(list(spaces.items()))

    def close(self) -> None:
        """Free the OpenGL context. A later picture makes a new one."""
        if self._renderer is not None:
            self._renderer.close()
        self._renderer = None

    def _begin(self) -> dict[str, np.ndarray]:
        seeds = self.np_random.integers(2**63, size=4)
        places, mess, self._noise, self._directions = map(np.random.default_rng, seeds)
        home = HOME + places.uniform(-HOME_SPREAD, HOME_SPREAD, 6)
        self._world.reset(to_radians(home + self._offsets), self._world.task.draw_poses(places))
        self._mess, self._moved = Mess(self._world, mess) if self.rough else None, False
        self._late_action = Delay[np.ndarray](self._faults.action_delay)
        self._late_sight = Delay[dict[str, np.ndarray]](self._faults.sight_delay)
        return self._advance(home)[0]

    def _advance(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool]:
        if self.move_object and self._steps == MOVE_AT:
            self._moved = self._world.move_object(self.move_object, self._directions)
        if self._mess:
            self._mess.shine(self._steps)
        self._world.step(to_radians(self._late_action(action) + self._offsets))
        success = self._world.solved()
        return self._observe(), float(success), success

    def _observe(self) -> dict[str, np.ndarray]:
        joints = to_units(self._world.servo_angles()) - self._offsets
        observation = {"joints": self._faults.measure_joints(joints, self._noise).astype(np.float32)}
        for name, seen in self._late_sight(self._look()).items():
            if name in self._cameras:
                observation[name] = degrade(seen) if self.rough else seen
            else:
                observation[name] = self._faults.measure_pose(seen, self._noise).astype(np.float32)
        return observation

    def _look(self) -> dict[str, np.ndarray]:
        """The pictures or the poses, without faults."""
        return {camera: self._draw(camera) for camera in self._cameras} or self._world.poses()

    def _draw(self, camera: str = FIXED) -> np.ndarray:
        if self._renderer is None:
            self._renderer = Renderer(self._world.model, self.image_size, self.image_size)
        return self._renderer.draw(self._world.data, camera)

    def _info(self, success: bool) -> dict[str, Any]:
        truth = {"joints": to_units(self._world.link_angles())} | self._world.poses()
        return super()._info(success) | {"object_moved": self._moved, PRIVILEGED: truth}
