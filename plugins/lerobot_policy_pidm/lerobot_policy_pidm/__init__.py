"""PIDM inside LeRobot. LeRobot imports this package at the start of each command, which registers its types."""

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
