"""Policies that learn nothing, and show what a score means."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents.experts.builtin import make_expert


def reference_policy(kind: str, env: gym.Env, name: str = "expert", action: Any = None) -> Any:
    """``"expert"``: the built-in `name`. ``"constant"``: always `action`, or zero. ``"random"``: uniform."""
    if kind == "expert":
        return make_expert(env, name)
    if kind == "random":
        return _Random(copy.deepcopy(env.action_space))
    space = env.action_space
    held = np.zeros(space.shape or (), space.dtype) if action is None else np.array(action, space.dtype)
    return lambda observation: held


class _Random:
    def __init__(self, space: gym.Space) -> None:
        self.space = space

    def reset(self, rng: np.random.Generator) -> None:
        self.space.seed(int(rng.integers(2**31)))

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> Any:
        return self.space.sample()
