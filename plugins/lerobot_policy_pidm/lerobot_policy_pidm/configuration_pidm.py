"""The flags of ``--policy.type=pidm``."""

from dataclasses import dataclass, field
from typing import Any

from lerobot.configs import PreTrainedConfig
from lerobot.optim.optimizers import SGDConfig


@PreTrainedConfig.register_subclass("pidm")
@dataclass
class PIDMConfig(PreTrainedConfig):
    """PIDM learns and acts on the CPU, and uploads nothing unless it is asked to."""

    device: str | None = "cpu"
    push_to_hub: bool = False

    # A file from `pidm train`, to run in the place of --policy.path.
    checkpoint: str | None = None
    # The arm's URDF or MJCF file. "auto" goes by the dataset's robot_type. "none" only repeats the motion.
    robot: str = "auto"
    # Of the dataset's joints: auto, degrees, radians, or normalized for -100 to 100.
    units: str = "auto"
    # Any other settings of PIDM, such as '{"max_change": 2}'.
    settings: dict[str, Any] = field(default_factory=dict)
    # After so many failed tries, it holds still.
    tries: int = 3

    # Training fills these in from the dataset.
    fps: float | None = None
    state_names: list[str] = field(default_factory=list)

    def get_optimizer_preset(self) -> SGDConfig:
        """LeRobot needs one, though it has nothing to train."""
        return SGDConfig(lr=0.0)

    def get_scheduler_preset(self) -> None:
        """There is none."""

    def validate_features(self) -> None:
        """pidm checks the data as it reads it."""

    @property
    def observation_delta_indices(self) -> None:
        """A step needs only its own observation."""

    @property
    def action_delta_indices(self) -> None:
        """It gives one action a step."""

    @property
    def reward_delta_indices(self) -> None:
        """It reads no reward."""
