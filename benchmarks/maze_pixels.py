"""Maze from pixels, with the default encoder and with "motion".

python benchmarks/maze_pixels.py
"""

import gymnasium as gym
import numpy as np
import torch

from pidm_agents import BC, PIDM, NearestNeighbor, collect, evaluate
from pidm_agents.base.intervals import seed_interval

ENV, OPTIONS = "PIDM-Maze-v0", {"observation": "pixels"}
SIZES, SEEDS, ROLLOUTS = (1,), 5, 20


MOTION = {"encoder": "motion"}
AGENTS = {
    "PIDM": (PIDM, {}),
    "BC": (BC, {}),
    "PIDM with `motion`": (PIDM, MOTION),
    "BC with `motion`": (BC, MOTION),
    "NearestNeighbor with `motion`": (NearestNeighbor, MOTION),
}


def main() -> None:
    torch.set_num_threads(1)
    env = gym.make(ENV, **OPTIONS)
    print("| Demonstrations | " + " | ".join(map(str, SIZES)) + " |\n" + "|---" * (1 + len(SIZES)) + "|")
    for name, (kind, settings) in AGENTS.items():
        cells = []
        for size in SIZES:
            scores = np.zeros(SEEDS)
            for seed in range(SEEDS):
                agent = kind(env, collect(env, "noisy", size, seed=seed), seed=seed, **settings).learn()
                scores[seed] = evaluate(agent, ENV, ROLLOUTS, seed, env_options=OPTIONS).mean
            cells.append("{:.2f} ({:.2f} to {:.2f})".format(scores.mean(), *seed_interval(scores)))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
