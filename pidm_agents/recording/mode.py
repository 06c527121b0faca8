"""What the two modes of recording share: playing whole episodes, and correcting a policy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np

from pidm_agents.recording.controls import Controls, Inputs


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
    phase: Phase
    result: Recording

    def __init__(self, env: gym.Env, controls: Controls, episodes: int | None, fps: float) -> None:
        self._env, self._controls, self._wanted, self.fps = env, controls, episodes, fps

    @property
    @abstractmethod
    def status(self) -> str:
        """The status line under the picture."""

    @property
    def banner(self) -> tuple[str, str] | None:
        """The label that says who drives, and its colour."""
        return None

    @abstractmethod
    def update(self, inputs: Inputs) -> bool:
        """Act on one frame's inputs. Returns whether to go on."""

    def close(self) -> None:  # noqa: B027
        """Save what is unsaved. It is called however the recording ends."""

    def _change_speed(self, pressed: frozenset[str]) -> None:
        if "+" in pressed or "-" in pressed:
            self.fps = float(np.clip(self.fps * (1.25 if "+" in pressed else 0.8), 1, 1000))

    def _render(self) -> None:
        frame = np.asarray(self._env.render())
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
            raise ValueError(
                f"render() gave {frame.dtype} of shape {frame.shape}, not (height, width, 3) uint8"
            )
        self.frame = frame[..., :3].astype(np.uint8)
