"""What each kind of extra data adds to PIDM (Corollary 1 of Schäfer et al.).

    python benchmarks/extra_data.py [--seeds 5]

Every agent has one demonstration with actions. It needs the published Pendulum data.
"""

import argparse
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from measuring import print_header, print_row

from pidm_agents import PIDM, Demonstrations, collect, evaluate, load_published
from pidm_agents.reports.blocks import estimate

EXTRA = 10  # episodes
Data = tuple[Demonstrations, Demonstrations]  # of the task, and of another task in the same environment


def maze(seed: int) -> Data:
    """The other task has its goals in other places."""
    elsewhere = gym.make("PIDM-Maze-v0", random_start=True, random_goals=True)
    own = gym.make("PIDM-Maze-v0", random_start=True)
    return collect(own, "noisy", EXTRA + 1, seed), collect(elsewhere, "noisy", EXTRA, seed)


def pendulum(seed: int) -> Data:
    """The other task is to spin as fast as possible."""
    spinning = collect("Pendulum-v1", lambda observation: 2 * np.sign(observation[2:]), EXTRA, seed)
    return load_published("imitation_pendulum").sample(EXTRA + 1, seed), spinning


TASKS: dict[str, tuple[str, dict[str, Any], Callable[[int], Data]]] = {
    "Maze, random starts": ("PIDM-Maze-v0", {"random_start": True}, maze),
    "Pendulum": ("Pendulum-v1", {}, pendulum),
}


def scores(env_id: str, options: dict[str, Any], data: Data, seed: int) -> dict[str, float]:
    """One seed's score with each kind of extra data."""
    env, (own, other) = gym.make(env_id, **options), data
    env.action_space.seed(seed)
    play = collect(env, lambda observation: env.action_space.sample(), EXTRA, seed + 1000)
    extras: dict[str, dict[str, Any]] = {
        "Nothing": {},
        "Demonstrations without actions, for the predictor": {"predictor_demos": own[1:]},
        "Another task's demonstrations, for the IDM": {"idm_demos": other},
        "Random play, for the IDM": {"idm_demos": play},
        "Demonstrations without actions, and random play": {"predictor_demos": own[1:], "idm_demos": play},
        "Demonstrations with actions, for comparison": {"demos": own},
    }
    agents = {name: PIDM(env, **{"demos": own[:1], **extra}, seed=seed) for name, extra in extras.items()}
    return {n: evaluate(a.learn(), env_id, seed=seed, env_options=options).mean for n, a in agents.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    torch.set_num_threads(1)
    scores_by_task = [
        [scores(env, options, data(s), s) for s in seeds] for env, options, data in TASKS.values()
    ]
    print_header(f"{EXTRA} extra episodes of", *TASKS)
    for name in scores_by_task[0][0]:
        print_row(name, *(estimate([run[name] for run in runs]) for runs in scores_by_task))


if __name__ == "__main__":
    main()
