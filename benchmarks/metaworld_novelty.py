"""How well novelty foretells failure on Meta-World, from simulated demonstrations.

    make results-metaworld_novelty

The tasks are some of those on which the suite `metaworld` shows both successes and failures.
"""

import gymnasium as gym
import torch
from novelty import HEADER, foretelling

from pidm_agents import collect, make_agent

POINTS, EPISODES, SEED = ["0:3", "4:7", "11:14", "36:39"], 30, 10
TASKS = [
    *((task, "pidm", 1) for task in ("basketball-v3", "stick-pull-v3", "peg-unplug-side-v3")),
    *((task, "nearest", 5) for task in ("push-v3", "pick-place-wall-v3")),
]


def main() -> None:
    torch.set_num_threads(1)
    print(HEADER)
    for task, kind, count in TASKS:
        env = gym.make("PIDM-MetaWorld-v0", task=task)
        demos = collect(env, episodes=count, seed=SEED, successes_only=True)
        agent = make_agent(kind, env, demos, points=POINTS).learn()
        cells = foretelling(agent, env, EPISODES, lambda rollout: rollout.success, SEED)
        print(f"| {task} | {kind} | {count} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
