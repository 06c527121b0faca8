"""Returns of the shipped experts, and of standing still, over evenly spread targets.

python benchmarks/expert_returns.py [--targets 100] [--task cheetah] [--policy expert]
"""

import argparse
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents import make_expert

# A constant ankle torque of 0.12 holds the Ant up. The Cheetah lies still without any.
ANT_STANCE = 0.12 * np.array([0, 1, 0, -1, 0, -1, 0, 1], dtype=np.float32)
TASKS: dict[str, tuple[str, dict[str, Any], np.ndarray]] = {
    "cheetah": ("PIDM-ContextualCheetah-v0", {}, np.zeros(6, dtype=np.float32)),
    "ant": ("PIDM-ContextualAnt-v0", {}, ANT_STANCE),
}


def play(env: gym.Env, act: Callable[..., np.ndarray], target: float, seed: int) -> tuple[float, float, bool]:
    """One episode's return, its mean velocity, and whether the robot fell."""
    observation, info = env.reset(seed=seed, options={"context": target})
    total, velocities, fell, done = 0.0, [], False, False
    while not done:
        observation, reward, terminated, truncated, info = env.step(act(observation, info))
        total += float(reward)
        velocities.append(info["velocity"])
        fell, done = fell or info["fallen"], terminated or truncated
    return total, float(np.mean(velocities)), fell


def measure(task: str, policy: str, count: int) -> str:
    """One line of results. The targets are the middles of `count` equal parts of the range."""
    env_id, options, stance = TASKS[task]
    with gym.make(env_id, **options) as env:
        expert = make_expert(env)
        act = expert.act if policy == "expert" else lambda observation, info: stance
        targets = (np.arange(count) + 0.5) / count * env.get_wrapper_attr("max_target")
        played = [play(env, act, target, seed) for seed, target in enumerate(targets)]
    returns, velocities, falls = np.array(played).T
    thirds = ", ".join(f"{part.mean():.0f}" for part in np.array_split(returns, 3))
    return (
        f"return {returns.mean():.0f} (sd {returns.std():.0f}; slow to fast thirds {thirds}), "
        f"top mean velocity {velocities.max():.2f} m/s, {falls.sum():.0f} of {count} fell"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--targets", type=int, default=100)
    parser.add_argument("--task", choices=TASKS, action="append")
    parser.add_argument("--policy", choices=["expert", "still"], action="append")
    arguments = parser.parse_args()
    if arguments.targets < 3:
        parser.error("--targets must be 3 or more")
    for task in arguments.task or TASKS:
        for policy in arguments.policy or ["expert", "still"]:
            print(f"{task}, {policy}: {measure(task, policy, arguments.targets)}", flush=True)


if __name__ == "__main__":
    main()
