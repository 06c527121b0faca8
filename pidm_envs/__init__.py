"""Gymnasium environments for imitation learning. Importing this package registers them."""

from pidm_envs.arms import register_arms
from pidm_envs.bandit import register_bandit
from pidm_envs.contracts import Expert
from pidm_envs.locomotion import register_locomotion
from pidm_envs.navigation import register_navigation
from pidm_envs.tour import register_tour

__all__ = ["Expert"]

register_navigation()
register_bandit()
register_locomotion()
register_tour()
register_arms()
