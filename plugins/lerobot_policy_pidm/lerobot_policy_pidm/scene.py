"""The flags that the simulated robot and the simulated environment share."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym


@dataclass(kw_only=True)
class Scene:
    """Options of pidm's ``PIDM-SO101-v0``."""

    # pick-place, stack, sort or insert.
    task: str = "pick-place"
    # Which cameras there are: fixed, wrist, both or none.
    views: str = "fixed"
    # Pixels a side.
    image_size: int = 224
    # Places the fixed camera.
    camera_seed: int = 0
    # Add a cheap arm's and a webcam's faults, and clutter.
    rough: bool = False

    @property
    def camera_names(self) -> list[str]:
        """As the environment has them."""
        if self.views not in ("fixed", "wrist", "both", "none"):
            raise ValueError(f"views is fixed, wrist, both or none, not {self.views!r}")
        return [f"{view}_camera" for view in ("fixed", "wrist") if self.views in (view, "both")]

    def make(self, steps: int) -> gym.Env:
        """The environment, with a limit of so many `steps`, or none for -1."""
        seen: dict[str, Any] = {"sees": "camera", "cameras": self.views} if self.camera_names else {}
        return gym.make(
            "pidm_envs:PIDM-SO101-v0",
            max_episode_steps=steps,
            task=self.task,
            image_size=self.image_size,
            camera_seed=self.camera_seed,
            rough=self.rough,
            render_mode="rgb_array",
            **seen,
        )
