"""What the design "relative" costs on Meta-World, as ratios within one run, in CPU time on one thread.

    make results-metaworld_cost

It exits with 1 if a target is missed.
"""

import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from pidm_agents import BC, PIDM, collect

MAZE, ROUNDS = "PIDM-Maze-v0", 40


def trained(kind: Any, env: gym.Env, demos: Any) -> tuple[Any, float]:
    began = time.process_time()
    return kind(env, demos).learn(), time.process_time() - began


def predict_seconds(agent: Any, observations: np.ndarray) -> float:
    """A step's, with the state carried through an episode."""
    began, state = time.process_time(), None
    for observation in observations:
        _, state = agent.predict(observation, state)
    return (time.process_time() - began) / len(observations)


def main() -> None:
    torch.set_num_threads(1)
    walk, missed = collect(MAZE, "noisy"), False
    maze = PIDM(MAZE, walk).learn()
    print("Five demonstrations, by default. The targets are 1 of BC's training and 2 of Maze's `predict`.\n")
    print("| Task | Training | BC's | Ratio | `predict` | On Maze | Ratio |\n|---|---|---|---|---|---|---|")
    for task in ("pick-place-v3", "plate-slide-v3"):  # the second is a push, which is also aimed
        env = gym.make("PIDM-MetaWorld-v0", task=task)
        demos = collect(env, episodes=5, successes_only=True)
        (agent, ours), (_, theirs) = (trained(kind, env, demos) for kind in (PIDM, BC))
        pairs = [(agent, demos[0].observations), (maze, walk[0].observations[:60])]
        arm, plain = np.median([[predict_seconds(*pair) for pair in pairs] for _ in range(ROUNDS)], axis=0)
        missed |= ours > theirs or arm > 2 * plain
        training = f"{ours:.2f} s | {theirs:.1f} s | {ours / theirs:.3f}"
        print(f"| {task} | {training} | {arm * 1e6:.0f} µs | {plain * 1e6:.0f} µs | {arm / plain:.2f} |")
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
