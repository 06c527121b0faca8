"""Going on from an agent by reinforcement learning."""

from pidm_agents.finetune.convert import to_sb3

__all__ = ["to_sb3"]
