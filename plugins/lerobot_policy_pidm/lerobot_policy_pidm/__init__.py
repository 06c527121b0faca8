"""PIDM inside LeRobot. Each of its commands imports this package, which registers its types."""

from lerobot_policy_pidm.configuration_pidm import PIDMConfig
from lerobot_policy_pidm.simulated_arm import (
    SimulatedArm,
    SimulatedArmConfig,
    SimulatedPerson,
    SimulatedPersonConfig,
)
from lerobot_policy_pidm.simulated_env import SimulatedEnvConfig

__all__ = [
    "PIDMConfig",
    "SimulatedArm",
    "SimulatedArmConfig",
    "SimulatedEnvConfig",
    "SimulatedPerson",
    "SimulatedPersonConfig",
]
