"""The causal bandit of Swamy et al. (2022): the expert knows the correct arm, and a learner must infer it."""

import gymnasium as gym


def register_bandit() -> None:
    """Register ``PIDM-CausalBandit-v0`` with its batched form. Its ``horizon`` option is its time limit."""
    gym.register(
        "PIDM-CausalBandit-v0",
        entry_point="pidm_envs.bandit.env:CausalBandit",
        vector_entry_point="pidm_envs.bandit.vector:CausalBanditVectorEnv",
    )
