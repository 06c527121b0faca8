"""Maze from pixels, with the default encoder and with one that finds the agent and its goal by colour.

python benchmarks/maze_pixels.py
"""

import gymnasium as gym
import numpy as np
import torch

from pidm_agents import BC, PIDM, collect, evaluate
from pidm_agents.base.intervals import seed_interval

ENV, OPTIONS = "PIDM-Maze-v0", {"observation": "pixels"}
SIZES, SEEDS, ROLLOUTS = (1,), 3, 20


def spots(pictures: torch.Tensor) -> torch.Tensor:
    """The centres of what is blue and of what is red."""
    red, green, blue = pictures.unbind(1)
    found = torch.stack([blue - green - 0.1, red - green - 0.3], dim=1).relu() + 1e-9
    found, places = found / found.sum((2, 3), keepdim=True), torch.linspace(0, 1, pictures.shape[-1])
    return torch.cat([found.sum(2) @ places, found.sum(3) @ places], dim=1)


OWN = {"encoder": spots, "components": 4, "image_jitter": 0.03}
AGENTS = {
    "PIDM": (PIDM, {}),
    "BC": (BC, {}),
    "PIDM with `spots`": (PIDM, OWN),
    'PIDM with `spots`, `predictor="nearest"` and `steering_gain=1`': (
        PIDM,
        OWN | {"predictor": "nearest", "steering_gain": 1},
    ),
    "BC with `spots`": (BC, OWN),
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
