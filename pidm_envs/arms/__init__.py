"""Arms and hands whose objects lie somewhere else in each episode, on other people's simulators."""

import gymnasium as gym


def register_arms() -> None:
    """Register ``PIDM-MetaWorld-v0``."""
    gym.register("PIDM-MetaWorld-v0", entry_point="pidm_envs.arms.meta_world:MetaWorld", max_episode_steps=250)
