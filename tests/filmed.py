"""A simulated SO-101 that is filmed, and rollouts in which its world or its pictures are tampered with."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

import pidm_envs  # noqa: F401
from pidm_agents import Demonstrations

CAMERA_SEED = 102


def make(cameras="fixed", **options):
    return gym.make("PIDM-SO101-v0", sees="camera", cameras=cameras, camera_seed=CAMERA_SEED, **options)


def only(demos, keys, change=lambda key, values: values):
    """`demos` with some of their parts, as `change` makes them."""
    seen = [{key: change(key, np.array(episode.observations[key])) for key in keys} for episode in demos]
    return Demonstrations.from_arrays(seen, [episode.actions for episode in demos])


def put(env, name, x, y):
    """Move a thing on the table."""
    world = env.unwrapped._world
    world.place(name, np.r_[x, y, world.poses()[name][2:]])


class Rollout(NamedTuple):
    success: bool
    joints: np.ndarray
    reasons: list  # for each step, what novelty blames


def roll(policy, env, seed, steps=260, before=lambda step, seen: seen):
    """`before` may change the world before a step, and returns what the policy sees."""
    (seen, info), state, joints, reasons = env.reset(seed=seed), None, [], []
    for step in range(steps):
        seen = before(step, seen)
        action, state = policy.predict(seen, state)
        joints.append(seen.get("joints"))
        reasons.append(policy.novelty(seen, state, explain=True).columns)
        seen, *_, info = env.step(action)
        if info["success"]:
            break
    return Rollout(info["success"], np.array(joints), reasons)
