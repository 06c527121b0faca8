"""Maze from pixels, with the default encoder and with "motion".

python benchmarks/maze_pixels.py
"""

import gymnasium as gym
import numpy as np
import torch
from measuring import print_header, print_row

from pidm_agents import BC, PIDM, NearestNeighbor, collect, evaluate
from pidm_agents.base.intervals import seed_interval

ENV, OPTIONS = "PIDM-Maze-v0", {"observation": "pixels"}
DEMOS, SEEDS, ROLLOUTS = 1, 5, 20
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
    print_header("Demonstrations", DEMOS)
    for name, (agent_class, settings) in AGENTS.items():
        scores = np.zeros(SEEDS)
        for seed in range(SEEDS):
            agent = agent_class(env, collect(env, "noisy", DEMOS, seed=seed), seed=seed, **settings).learn()
            scores[seed] = evaluate(agent, ENV, ROLLOUTS, seed, env_options=OPTIONS).mean
        print_row(name, "{:.2f} ({:.2f} to {:.2f})".format(scores.mean(), *seed_interval(scores)))


if __name__ == "__main__":
    main()
