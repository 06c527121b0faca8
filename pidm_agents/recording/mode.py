"""What the two modes of recording share: playing whole episodes, and correcting a policy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar, cast

import gymnasium as gym
import numpy as np

from pidm_agents.recording.controls import Controls, Inputs
from pidm_agents.recording.tape import Tape


@dataclass
class Recording:
    """The result of one call to `record`. `total` counts the file's episodes, earlier ones too."""

    path: Path
    total: int
    saved: int = 0
    discarded: int = 0


class Phase(Enum):
    """The current episode's state. Recording starts at the first touch, so there is no idle start."""

    READY = auto()
    PLAYING = auto()
    PAUSED = auto()
    SAVED = auto()


class RecordingMode(ABC):
    """The state machine of a recording. It advances one frame at a time, and needs no window."""

    commands: ClassVar[tuple[str, ...]]  # lines of help
    touch_resumes: ClassVar[bool] = False  # whether a control ends a pause, as Space does
    phase: Phase

    def __init__(
        self, env: gym.Env, tape: Tape, controls: Controls, episodes: int | None, fps: float
    ) -> None:
        self._env, self.tape, self._controls, self._wanted, self.fps = env, tape, controls, episodes, fps
        self._episode = self._discarded = 0
        self._begin()

    @property
    def result(self) -> Recording:
        """What has been recorded so far."""
        saved = len(self.tape.takes)
        return Recording(cast(Path, self.tape.path), self.tape.earlier + saved, saved, self._discarded)

    @property
    @abstractmethod
    def status(self) -> str:
        """The status line under the picture."""

    @property
    def banner(self) -> tuple[str, str] | None:
        """The label that says who drives, and its colour."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Save or drop the take under way. It is called however the recording ends."""

    @abstractmethod
    def _reset(self) -> None:
        """Reset the environment for the episode of the number `_episode`."""

    @abstractmethod
    def _step(self, inputs: Inputs, touched: bool) -> None:
        """Step the environment, unless it must wait for the player."""

    def update(self, inputs: Inputs) -> bool:
        """Act on one frame's inputs. Returns whether to go on."""
        pressed = inputs.pressed
        if "+" in pressed or "-" in pressed:
            self.fps = float(np.clip(self.fps * (1.25 if "+" in pressed else 0.8), 1, 1000))
        if "backspace" in pressed and self.phase is not Phase.READY:
            self._discarded += self.tape.discard()
            self._begin("Discarded. ")
        elif self.phase is Phase.SAVED:
            if "space" in pressed:
                self._episode += 1
                if self._episode == self._wanted:
                    return False
                self._begin()
        elif "return" in pressed and self.tape.rewards:
            self.tape.end_take()
            self.phase = Phase.SAVED
        elif "escape" not in pressed:
            self._play(inputs)
        if "escape" in pressed:
            self.close()
        return "escape" not in pressed

    @property
    def _onward(self) -> str:
        """What Space does once the episode is over."""
        return "Space finishes" if self._episode + 1 == self._wanted else "Space goes on"

    def _begin(self, notice: str = "") -> None:
        self._reset()
        self._controls.reset()
        self.phase, self._notice, self._released = Phase.READY, notice, False
        self._render()

    def _play(self, inputs: Inputs) -> None:
        pressed, touched = inputs.pressed, self._controls.touched(inputs)
        # A key that is still down from the last episode does not count.
        self._released |= not touched or bool(pressed)
        touched &= self._released
        if "space" in pressed:
            self.phase = Phase.PAUSED if self.phase is Phase.PLAYING else Phase.PLAYING
        elif touched and (self.phase is Phase.READY or (pressed and self.touch_resumes)):
            self.phase = Phase.PLAYING
        if self.phase is Phase.PLAYING:
            self._step(inputs, touched)
            if self.tape.done:
                self.phase = Phase.SAVED
            self._render()

    def _render(self) -> None:
        frame = np.asarray(self._env.render())
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
            raise ValueError(
                f"render() gave {frame.dtype} of shape {frame.shape}, not (height, width, 3) uint8"
            )
        self.frame = frame[..., :3].astype(np.uint8)
