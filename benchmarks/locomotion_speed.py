"""Steps per CPU-second of the contextual robots, against those of ``pybullet_envs_gymnasium``.

Both play the same random actions through ``gym.make``, in alternating episodes. The target is a ratio of 2.5.

    python benchmarks/locomotion_speed.py [--episodes 10]
"""

import argparse
import time
from unittest import mock

import gymnasium as gym
import numpy as np
import pybullet

import pidm_envs  # noqa: F401

STOCK = {
    "PIDM-ContextualCheetah-v0": "pybullet_envs_gymnasium:HalfCheetahBulletEnv-v0",
    "PIDM-ContextualAnt-v0": "pybullet_envs_gymnasium:AntBulletEnv-v0",
}
STEPS = 1000


def seconds(env: gym.Env, actions: np.ndarray, seed: int) -> float:
    """The CPU time that these actions take, with any resets among them."""
    env.reset(seed=seed)
    start = time.process_time()
    for action in actions:
        if env.step(action)[2]:
            env.reset(seed=seed)
    return time.process_time() - start


def physics_seconds(env: gym.Env, actions: np.ndarray, seed: int) -> float:
    """The part of `seconds` that is PyBullet's own step, which no environment can do without."""
    step, spent = pybullet.stepSimulation, []

    def timed(client: int) -> None:
        start = time.perf_counter()
        step(client)
        spent.append(time.perf_counter() - start)

    with mock.patch.object(pybullet, "stepSimulation", timed):
        seconds(env, actions, seed)
    return float(np.median(spent)) * len(spent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--episodes", type=int, default=10)
    episodes = parser.parse_args().episodes
    rng = np.random.default_rng(0)
    for ours_id, stock_id in STOCK.items():
        with gym.make(ours_id) as ours, gym.make(stock_id) as stock:
            stock.reset()  # The first reset loads the model.
            plays = rng.uniform(-1, 1, (episodes, STEPS, *ours.action_space.shape)).astype(np.float32)
            times = np.array(
                [[seconds(env, play, i) for env in (ours, stock)] for i, play in enumerate(plays)]
            )
            physics = np.median([physics_seconds(ours, play, i) for i, play in enumerate(plays)])
        fast, slow = STEPS / np.median(times, axis=0)
        ratio = np.median(times[:, 1] / times[:, 0])
        print(f"{ours_id}: {fast:,.0f} steps a second, stock {slow:,.0f}, median ratio {ratio:.2f}")
        print(f"  PyBullet's step alone would give {STEPS / physics / slow:.2f}")


if __name__ == "__main__":
    main()
