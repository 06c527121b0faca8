"""A simulated SO-101 as a LeRobot robot, and its demonstrator as a teleoperator. Both are ``pidm_so101``."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from lerobot.robots import Robot, RobotConfig
from lerobot.teleoperators import Teleoperator, TeleoperatorConfig

from lerobot_policy_pidm.command import callers
from lerobot_policy_pidm.scene import Scene
from pidm_envs.arms.so101.env import HIGH, LOW, SO101
from pidm_envs.contracts import SUCCESS

NAME, JOINTS = "pidm_so101", SO101.joint_names
ENCODER_STEP = 360 / 4095  # degrees, as the real servos report them
LINGERS = 20  # steps after the task is done, until the demonstrator ends its episode
FILMED, FILM_STEPS = 3, 1800  # every so many steps, up to so many
log = logging.getLogger("pidm")


@RobotConfig.register_subclass(NAME)
@dataclass(kw_only=True)
class SimulatedArmConfig(Scene, RobotConfig):
    """The flags of ``--robot.type=pidm_so101``."""

    # Places the objects. By default they lie elsewhere each time.
    seed: int | None = None
    # False gives joints from -100 to 100, as LeRobot did up to 0.4.
    use_degrees: bool = True
    # A GIF to write of the run.
    film: Path | None = None


class SimulatedArm(Robot):
    """Each action takes it 1/30 s further, however long that takes on the clock."""

    config_class, name = SimulatedArmConfig, NAME
    connected: ClassVar["SimulatedArm | None"] = None  # for the demonstrator to watch

    def __init__(self, config: SimulatedArmConfig) -> None:
        super().__init__(config)
        self.config, self.cameras = config, dict.fromkeys(config.camera_names)
        self.per_degree = np.r_[np.ones(5) if config.use_degrees else (200 / (HIGH - LOW))[:5], 1]
        self.env: Any = None
        if config.film and config.film.exists():
            raise FileExistsError(f"{config.film} exists; choose another name for the film")

    @property
    def action_features(self) -> dict[str, Any]:
        """The six joints."""
        return dict.fromkeys(JOINTS, float)

    @property
    def observation_features(self) -> dict[str, Any]:
        """Those, and each camera's shape."""
        return self.action_features | dict.fromkeys(self.cameras, (*[self.config.image_size] * 2, 3))

    @property
    def is_connected(self) -> bool:
        """Whether the simulator is open."""
        return self.env is not None

    @property
    def is_calibrated(self) -> bool:
        """It always is."""
        return True

    def calibrate(self) -> None:
        """It needs no calibration."""

    def configure(self) -> None:
        """It has no motors to set up."""

    def connect(self, calibrate: bool = True) -> None:
        """Open the simulator, and lay out the objects."""
        self.env, self.frames, SimulatedArm.connected = self.config.make(-1), list[np.ndarray](), self
        self.lay_out(self.config.seed)

    def lay_out(self, seed: int | None = None) -> None:
        """Draw the arm back, and put the objects somewhere."""
        self.observation, self.info = self.env.reset(seed=seed)
        self.steps, self.seconds, self.done_at = 0, 0.0, 0
        self._began = time.perf_counter()

    def get_observation(self) -> dict[str, Any]:
        """The joints, in their encoders' steps, and the pictures."""
        joints = self.observation["joints"].astype(float)
        joints[:5] = (joints[:5] / ENCODER_STEP).round() * ENCODER_STEP
        named = dict(zip(JOINTS, (joints * self.per_degree).tolist(), strict=True))
        return named | {camera: self.observation[camera] for camera in self.cameras}

    def send_action(self, action: dict[str, Any]) -> dict[str, Any]:
        """Simulate one step towards these targets."""
        if not self.steps:
            self._began = time.perf_counter()
        self.observation, *_, self.info = self.env.step([action[joint] for joint in JOINTS] / self.per_degree)
        self.steps, self.seconds = self.steps + 1, time.perf_counter() - self._began
        if self.info[SUCCESS] and not self.done_at:
            self.done_at = self.steps
            log.info("In the simulator, each object is in its place.")
        if self.config.film and self.steps % FILMED == 0 and len(self.frames) * FILMED < FILM_STEPS:
            self.frames.append(self.env.render())
        return action

    def disconnect(self) -> None:
        """Say how the last episode went, write any film, and close the simulator."""
        env, self.env, SimulatedArm.connected = self.env, None, None
        env.close()
        outcome = f"succeeded at step {self.done_at}" if self.done_at else "did not succeed"
        rate = f", at {self.steps / self.seconds:.1f} Hz" if self.steps > 1 else ""
        log.info(f"The simulated task {outcome}. It ran for {self.steps} steps{rate}.")
        if self.config.film and self.frames:
            from PIL import Image

            from pidm_agents.base.gif import gif

            self.config.film.parent.mkdir(parents=True, exist_ok=True)
            self.config.film.write_bytes(gif([*map(Image.fromarray, self.frames)], 30 / FILMED))


@TeleoperatorConfig.register_subclass(NAME)
@dataclass(kw_only=True)
class SimulatedPersonConfig(TeleoperatorConfig):
    """The flags of ``--teleop.type=pidm_so101``."""

    # Of its pace, its wobble and its pauses.
    seed: int = 0


class SimulatedPerson(Teleoperator):
    """Does the simulated robot's task. As a person would, it then ends the episode, and resets the scene."""

    config_class, name = SimulatedPersonConfig, NAME

    def __init__(self, config: SimulatedPersonConfig) -> None:
        super().__init__(config)
        self.config, self._connected = config, False
        self._rng = np.random.default_rng(config.seed)
        self._demonstrator: Any = None

    @property
    def action_features(self) -> dict[str, Any]:
        """The six joints."""
        return dict.fromkeys(JOINTS, float)

    @property
    def feedback_features(self) -> dict[str, Any]:
        """It feels nothing."""
        return {}

    @property
    def is_connected(self) -> bool:
        """Whether `connect` was called."""
        return self._connected

    @property
    def is_calibrated(self) -> bool:
        """It always is."""
        return True

    def calibrate(self) -> None:
        """It needs no calibration."""

    def configure(self) -> None:
        """It has no motors to set up."""

    def send_feedback(self, feedback: dict[str, Any]) -> None:
        """It watches the simulator instead."""

    def connect(self, calibrate: bool = True) -> None:
        """There is nothing to open."""
        self._connected = True

    def disconnect(self) -> None:
        """Nor to close."""
        self._connected = False

    def get_action(self) -> dict[str, float]:
        """The next joint targets."""
        if (arm := SimulatedArm.connected) is None:
            raise ValueError(
                f"the teleoperator {NAME} watches the simulator, so it needs --robot.type={NAME}"
            )
        loop = next((own for name, own in callers() if name == "record_loop"), None)
        if loop and loop["dataset"] is None:  # the pause between two episodes
            arm.lay_out()
            loop["events"]["exit_early"], self._demonstrator = True, None
            return {joint: arm.get_observation()[joint] for joint in JOINTS}
        if self._demonstrator is None:
            self._demonstrator = arm.env.unwrapped.experts["expert"]()
            self._demonstrator.reset(self._rng)
        if loop and arm.done_at and arm.steps >= arm.done_at + LINGERS:
            loop["events"]["exit_early"] = True
        targets = self._demonstrator.act(arm.observation, arm.info) * arm.per_degree
        return dict(zip(JOINTS, targets.tolist(), strict=True))
