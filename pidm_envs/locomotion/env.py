"""Contextual Cheetah and Ant: hold a target speed that the observation only hints at."""

import math
from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from pidm_envs.arguments import check_amount, check_choice, read_sticks
from pidm_envs.contracts import NOISELESS, PRIVILEGED
from pidm_envs.locomotion.simulator import ANT, CHEETAH, OBSERVATION_LIMIT, STEP_SECONDS, Robot, Simulator
from pidm_envs.window import Window

MAX_CONTROL_COST = 100.0


class ContextualLocomotion(gym.Env, ABC):
    """A robot rewarded with ``1 - |velocity - target| - control_cost * sum(action ** 2)``.

    The observation is the robot's own, then a hint, then, with `show_context`, the target. The target is
    drawn uniformly from [0, `max_target`] m/s unless the reset option ``context`` sets it, and is always
    in ``info["privileged"]``. A step's ``info`` also has ``"velocity"``, ``"stumbled"`` and ``"fallen"``.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 60}  # noqa: RUF012
    task: str
    robot: Robot
    max_target: float
    control_cost: float
    ends_on_falling: bool

    def __init__(self, show_context: bool, render_mode: str | None) -> None:
        if not isinstance(show_context, bool | np.bool_):
            raise ValueError(f"show_context must be True or False, not {show_context!r}")
        check_choice("render_mode", render_mode, [None, *self.metadata["render_modes"]])
        self.show_context = show_context
        self.render_mode = render_mode
        width = self.robot.observation_width + 1 + int(show_context)
        self.observation_space = gym.spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, (width,), np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (len(self.robot.torques),), np.float32)
        self._window = Window(self.task, self.metadata["render_fps"]) if render_mode == "human" else None
        self._simulator = Simulator(self.robot)
        self._playing = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. `options` may give the target as ``context``."""
        options = dict(options or {})
        context = options.pop("context", None)
        if options:
            raise ValueError(f"unknown reset option {next(iter(options))!r}; the only one is 'context'")
        if context is not None:
            check_amount("context", context, self.max_target)
        super().reset(seed=seed)
        if self._simulator.closed:
            self._simulator = Simulator(self.robot)
        sensed = self._simulator.reset(self.np_random)
        drawn = self.np_random.uniform(0.0, self.max_target)  # always, so that later episodes are the same
        self._target = float(drawn if context is None else context)
        self._steps = 0
        self._playing = True
        return self._observe(sensed, hint=-1.0), {PRIVILEGED: self._target}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Drive the motors for 16.5 ms. The action is clipped to [-1, 1] before it is applied or charged."""
        simulator = self._live_simulator()
        drive = read_sticks(action, len(self.robot.torques))
        x, y, _ = simulator.position
        sensed = simulator.step(drive)
        self._steps += 1
        velocity = self._distance(simulator.position[0] - x, simulator.position[1] - y) / STEP_SECONDS
        effort = sum([value * value for value in drive])
        reward = 1.0 - abs(velocity - self._target) - self.control_cost * effort
        fallen = self._fallen()
        info = {
            PRIVILEGED: self._target,
            "velocity": velocity,
            "stumbled": simulator.stumbled,
            "fallen": fallen,
        }
        return (
            self._observe(sensed, self._hint(velocity)),
            reward,
            fallen and self.ends_on_falling,
            False,
            info,
        )

    def render(self) -> Any:
        """Return a frame in ``rgb_array`` mode, or show it in ``human`` mode. It does not show the target."""
        if self.render_mode is None:
            gym.logger.warn("render() draws nothing unless the environment is made with a render_mode")
            return None
        frame = self._live_simulator().draw()
        return frame if self._window is None else self._window.show(frame)

    def close(self) -> None:
        """Free the physics world and the window. A later `reset` makes new ones."""
        self._playing = False
        self._simulator.close()
        if self._window is not None:
            self._window.close()

    def _live_simulator(self) -> Simulator:
        if not self._playing:
            raise gym.error.ResetNeeded("the environment is new or closed; call reset() first")
        return self._simulator

    def _observe(self, sensed: list[float], hint: float) -> np.ndarray:
        sensed.append(hint)
        if self.show_context:
            sensed.append(self._target)
        if self._window is not None:
            self.render()
        observation = np.array(sensed, dtype=np.float32)
        if min(sensed) < -OBSERVATION_LIMIT or max(sensed) > OBSERVATION_LIMIT:  # rare, and clip() is slow
            observation = observation.clip(-OBSERVATION_LIMIT, OBSERVATION_LIMIT)
        return observation

    @abstractmethod
    def _distance(self, dx: float, dy: float) -> float:
        """How far a move of the torso counts towards the velocity."""

    @abstractmethod
    def _hint(self, velocity: float) -> float:
        """All that a learner is told of the target after a step."""

    @abstractmethod
    def _fallen(self) -> bool:
        """Whether the robot is off its feet."""


class ContextualCheetah(ContextualLocomotion, EzPickle):
    """Run along x at up to 3 m/s. The hint is +1 after a step faster than the target, and otherwise -1.

    After a step, the hint is flipped with probability `hint_error`. The expert is still told the truth.
    """

    task = "cheetah"
    robot = CHEETAH
    max_target = 3.0
    control_cost = 0.05
    ends_on_falling = False

    def __init__(
        self, show_context: bool = False, render_mode: str | None = None, hint_error: float = 0.0
    ) -> None:
        EzPickle.__init__(self, show_context, render_mode, hint_error)
        check_amount("hint_error", hint_error, 1.0)
        self.hint_error = float(hint_error)
        super().__init__(show_context, render_mode)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        if self.hint_error:
            info[NOISELESS] = observation.copy()
            if self.np_random.random() < self.hint_error:
                observation[self.robot.observation_width] *= -1
        return observation, reward, terminated, truncated, info

    def _distance(self, dx: float, dy: float) -> float:
        return dx

    def _hint(self, velocity: float) -> float:
        return 1.0 if velocity > self._target else -1.0

    def _fallen(self) -> bool:
        return abs(self._simulator.pitch) >= 1.0


class ContextualAnt(ContextualLocomotion, EzPickle):
    """Move at up to 1.5 m/s. The hint is -1 at reset, 0 for `HIDDEN_STEPS` steps, and then the target.

    `velocity` is ``"planar"``, the speed in any direction, or ``"x"``. With the defaults, standing still
    scores well. ``velocity="x", control_cost=0.05`` makes it a task about running.
    """

    HIDDEN_STEPS = 200
    task = "ant"
    robot = ANT
    max_target = 1.5
    control_cost = 0.5
    ends_on_falling = True

    def __init__(
        self,
        show_context: bool = False,
        render_mode: str | None = None,
        velocity: str = "planar",
        control_cost: float = control_cost,
    ) -> None:
        EzPickle.__init__(self, show_context, render_mode, velocity, control_cost)
        check_choice("velocity", velocity, ("planar", "x"))
        check_amount("control_cost", control_cost, MAX_CONTROL_COST)
        if (velocity, control_cost) != ("planar", self.control_cost):
            self.task = f"ant-{velocity}-{control_cost:g}"
        self.velocity = velocity
        self.control_cost = float(control_cost)
        super().__init__(show_context, render_mode)

    def _distance(self, dx: float, dy: float) -> float:
        return dx if self.velocity == "x" else math.hypot(dx, dy)

    def _hint(self, velocity: float) -> float:
        return 0.0 if self._steps <= self.HIDDEN_STEPS else self._target

    def _fallen(self) -> bool:
        return self._simulator.position[2] <= 0.26  # The torso is a ball of radius 0.25.
