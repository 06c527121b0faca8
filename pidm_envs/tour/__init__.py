"""A long route through a 3D level, seen only as video: an open stand-in for Schäfer et al.'s "Tour"."""

import gymnasium as gym


def register_tour() -> None:
    """Register ``PIDM-Tour-v0``."""
    gym.register("PIDM-Tour-v0", entry_point="pidm_envs.tour.env:Tour", max_episode_steps=1800)
