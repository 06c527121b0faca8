"""Steps a second of the navigation environments, as multiples of CartPole-v1's in the same run.

    python benchmarks/env_speed.py

It exits with 1 if a target is missed. Times are CPU time, and each figure is the best of interleaved rounds.
"""

import argparse
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice

import gymnasium as gym
import numpy as np

from pidm_envs.navigation import BEFORE_GYMNASIUM_1

NATIVE = "custom" if BEFORE_GYMNASIUM_1 else "vector_entry_point"


def single(env_id: str, steps: int, **options: object) -> Callable[[], int]:
    """A function that plays random actions through ``gym.make``'s wrappers, resets included."""
    env = gym.make(env_id, **options)
    env.action_space.seed(0)
    actions = cycle([env.action_space.sample() for _ in range(997)])
    env.reset(seed=0)

    def run() -> int:
        for action in islice(actions, steps):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return steps

    return run


def batched(count: int, steps: int, hold: int = 1, **options: object) -> Callable[[], int]:
    """The same for a native batch of Mazes. Holding each action for long keeps many agents against walls."""
    envs = gym.make_vec("PIDM-Maze-v0", count, vectorization_mode=NATIVE, **options)
    sticks = np.random.default_rng(0).uniform(-1, 1, (101, count, 2)).astype(np.float32)
    actions = cycle([stick for stick in sticks for _ in range(hold)])
    envs.reset(seed=0)

    def run() -> int:
        for action in islice(actions, steps):
            envs.step(action)
        return steps * count

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    cases = {
        "CartPole-v1": (single("CartPole-v1", 15_000), None),
        "One Maze": (single("PIDM-Maze-v0", 15_000), 0.5),
        "One Maze, pixels": (single("PIDM-Maze-v0", 1500, observation="pixels"), None),
        "64 Mazes": (batched(64, 900), None),
        "1,024 Mazes": (batched(1024, 900), 20),
        "1,024 Mazes, each action held for 30 steps": (batched(1024, 600, hold=30), 20),
        "8,192 Mazes": (batched(8192, 301), None),
    }
    rates = dict.fromkeys(cases, 0.0)
    for _ in range(rounds):
        for name, (run, _) in cases.items():
            began = time.process_time()
            rates[name] = max(rates[name], run() / (time.process_time() - began))

    print(f"Gymnasium {gym.__version__}, NumPy {np.__version__}")
    print("| Environment | Steps a second | × CartPole-v1 | Target |\n|---|---|---|---|")
    missed = False
    for name, (_, target) in cases.items():
        ratio = rates[name] / rates["CartPole-v1"]
        missed |= target is not None and ratio < target
        print(f"| {name} | {rates[name]:,.0f} | {ratio:.2f} | {target or ''} |")
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
