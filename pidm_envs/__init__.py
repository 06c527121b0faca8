"""Gymnasium environments for imitation learning. Importing this package registers them."""

from pidm_envs.contracts import Expert

__all__ = ["Expert"]
