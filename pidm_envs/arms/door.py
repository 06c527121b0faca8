"""`PIDM-Door-v0`: open a latched door with a 28-joint hand (Rajeswaran et al., 2018)."""

import numpy as np
from gymnasium.utils import EzPickle

from pidm_envs.arguments import check_integer
from pidm_envs.arms.base import ArmTask
from pidm_envs.arms.drawing import draw
from pidm_envs.extras import require

HINGE = 28  # the observation's column
OPEN = 1.0  # radians


class Door(ArmTask, EzPickle):
    """Gymnasium-Robotics' ``AdroitHandDoor-v1``, with the time and the test that a person's episodes meet.

    The published set ``adroit_door_human`` takes up to 300 steps, so the limit is 400 and not 200. Success
    is a door opened by 1.0 rad and not 1.35, which only 7 of those 25 episodes reach. An episode terminates
    ten steps after its first success. There is no built-in demonstrator. The person's episodes start with the
    forearm turned by 0.2 to 0.5 rad, and some with the door up to 10 cm from where a reset can put it.

    The observation is 27 joints (0:27), the latch's and the door's angles (27 and 28), the palm (29:32), the
    handle (32:35), the palm minus the handle (35:38), and 1 or -1 for whether the door is open (38).
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 100}  # noqa: RUF012
    task = "door"

    def __init__(self, image_size: int = 320, render_mode: str | None = None) -> None:
        EzPickle.__init__(self, image_size, render_mode)
        check_integer("image_size", image_size, 16, 2048)
        super().__init__(28, render_mode)
        adroit = require("gymnasium_robotics.envs.adroit_hand.adroit_door", "door", "The door")
        self._simulator = adroit.AdroitHandDoorEnv(
            render_mode=render_mode, width=image_size, height=image_size
        )
        self.observation_space = self._simulator.observation_space

    def _begin(self) -> np.ndarray:
        observation: np.ndarray = self._simulator.reset(seed=int(self.np_random.integers(2**63)))[0]
        return observation

    def _advance(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        observation, reward, *_ = self._simulator.step(action)
        return observation, reward, observation[HINGE] >= OPEN

    def _draw(self) -> np.ndarray:
        return draw(self._simulator)
