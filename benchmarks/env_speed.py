"""Steps per CPU-second of the environments under random actions. A part fails if it misses a target.

Run it as `python benchmarks/env_speed.py PART`. The targets are ratios within one run.
"""

from collections.abc import Callable
from itertools import cycle, islice

import gymnasium as gym
import numpy as np
from measuring import print_header, print_row, require, run_part, timed

import pidm_envs  # noqa: F401

MAZE = "PIDM-Maze-v0"
STOCK_ROBOTS = {
    "PIDM-ContextualCheetah-v0": "pybullet_envs_gymnasium:HalfCheetahBulletEnv-v0",
    "PIDM-ContextualAnt-v0": "pybullet_envs_gymnasium:AntBulletEnv-v0",
}
Player = Callable[[], int]  # steps an environment, and returns the number of steps


def single(env_id: str, steps: int, **options: object) -> Player:
    """Step one environment through `gym.make`'s wrappers, resets included."""
    env = gym.make(env_id, **options)
    env.action_space.seed(0)
    actions = cycle([env.action_space.sample() for _ in range(997)])
    env.reset(seed=0)

    def play() -> int:
        for action in islice(actions, steps):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return steps

    return play


def batched(count: int, steps: int, hold: int = 1) -> Player:
    """Step a native batch of Mazes. Holding each action for many steps keeps agents against walls."""
    mode = "custom" if gym.__version__.startswith("0.") else "vector_entry_point"
    envs = gym.make_vec(MAZE, count, vectorization_mode=mode)
    drawn = np.random.default_rng(0).uniform(-1, 1, (101, count, 2)).astype(np.float32)
    actions = cycle([action for action in drawn for _ in range(hold)])
    envs.reset(seed=0)

    def play() -> int:
        for action in islice(actions, steps):
            envs.step(action)
        return steps * count

    return play


def compare(baseline: str, cases: dict[str, tuple[Player, float | None]], rounds: int) -> bool:
    """Print each case's best rate over interleaved rounds, and return whether all reach their targets.

    A target is a multiple of the rate of the case `baseline`.
    """
    rates = dict.fromkeys(cases, 0.0)
    for _ in range(rounds):
        for name, (play, _) in cases.items():
            steps, seconds = timed(play)
            rates[name] = max(rates[name], steps / seconds)
    print_header("Environment", "Steps a second", f"× {baseline}", "Target")
    for name, (_, target) in cases.items():
        print_row(name, f"{rates[name]:,.0f}", f"{rates[name] / rates[baseline]:.2f}", target or "")
    return all(rates[name] >= target * rates[baseline] for name, (_, target) in cases.items() if target)


def navigation(rounds: int = 5) -> None:
    """Maze, alone and in batches, against CartPole."""
    cases = {
        "CartPole-v1": (single("CartPole-v1", 15_000), None),
        "One Maze": (single(MAZE, 15_000), 0.5),
        "One Maze, pixels": (single(MAZE, 1500, observation="pixels"), None),
        "64 Mazes": (batched(64, 900), None),
        "1,024 Mazes": (batched(1024, 900), 20),
        "1,024 Mazes, each action held for 30 steps": (batched(1024, 600, hold=30), 20),
        "8,192 Mazes": (batched(8192, 301), None),
    }
    print(f"Gymnasium {gym.__version__}, NumPy {np.__version__}\n")
    require(compare("CartPole-v1", cases, rounds))


def robots(rounds: int = 10) -> None:
    """Cheetah and Ant against the stock environments of `pybullet_envs_gymnasium`."""
    met = True
    for ours, stock in STOCK_ROBOTS.items():
        baseline = stock.partition(":")[2]
        met &= compare(
            baseline, {baseline: (single(stock, 1000), None), ours: (single(ours, 1000), 2.5)}, rounds
        )
        print()
    require(met)


if __name__ == "__main__":
    run_part(__doc__, navigation, robots)
