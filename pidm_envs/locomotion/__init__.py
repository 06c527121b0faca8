"""Robots that must hold a target speed which only the expert is told (Swamy et al., 2022)."""

import gymnasium as gym


def register_locomotion() -> None:
    """Register ``PIDM-ContextualCheetah-v0`` and ``PIDM-ContextualAnt-v0``."""
    for name in ("ContextualCheetah", "ContextualAnt"):
        gym.register(
            f"PIDM-{name}-v0", entry_point=f"pidm_envs.locomotion.env:{name}", max_episode_steps=1000
        )
