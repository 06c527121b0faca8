"""How many held-out demonstrated states count as familiar, and how well novelty foretells failure.

    PIDM_DATA_DIR=path/to/data python benchmarks/novelty.py [--only coverage] [--seed 10]

Novelty's constants were chosen with the seeds 0 to 3, on the sets that are marked as tuned.
"""

import argparse
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import mannwhitneyu

from pidm_agents import NearestNeighbor, load_demos, load_published, make_agent
from pidm_agents.core.rollout import Rollout, play
from pidm_agents.data.inferred import infer_spaces
from pidm_agents.data.tasks import make_env

TUNED = ["g1_lerobot", "adroit_door_human", "stable_baselines_pendulum", "zigzag_human", "four_room_astar"]
OTHERS = ["pusht", "imitation_cartpole", "imitation_pendulum", "mountaincar_human", "maze_human"]
OTHERS += [
    "multiroom_human",
    "cs285_hopper.npz",
    "cs285_walker2d.npz",
    "cs285_halfcheetah.npz",
    "cs285_ant.npz",
]
SIZES, DRAWS, HELD_OUT = (1, 5, 20, 80), 4, 2000
FEWEST = 4  # failures, and other episodes, for an AUROC
# An environment and its options, a set, an agent, its demonstrations, episodes, and a test of success.
TASKS = [
    ("PIDM-Maze-v0", {}, "maze_human", "bc", 5, 60, lambda r: r.score == 1),
    ("PIDM-Zigzag-v0", {}, "zigzag_human", "nearest", 2, 60, lambda r: r.score == 1),
    ("PIDM-Multiroom-v0", {}, "multiroom_human", "nearest", 10, 60, lambda r: r.score == 1),
    ("PIDM-FourRoom-v0", {"random_start": True}, "four_room_human", "pidm", 1, 60, lambda r: r.score == 1),
    ("CartPole-v1", {}, "imitation_cartpole", "nearest", 2, 60, lambda r: not r.terminated),
    ("Pendulum-v1", {}, "imitation_pendulum", "nearest", 2, 60, lambda r: np.mean(r.rewards[-20:]) > -0.5),
    ("gym_pusht/PushT-v0", {"obs_type": "state"}, "pusht", "pidm", 10, 30, lambda r: max(r.rewards) > 0.9),
]
HEADER = """The AUROC of an episode's highest novelty for its failure. The target is 0.85. *Early* is the
first half of a median demonstration's steps, and *undecided* is all of them. Both stop before any episode of
the row has ended or succeeded. *Mean* takes the undecided steps' mean in place of their highest. *Hindsight*
is each whole episode, and foretells nothing. The last two columns count the episodes that ever pass 1.

| Task | Agent | Demonstrations | Failed | Early | Undecided | Mean | Hindsight | Failures | Others |
|---|---|---|---|---|---|---|---|---|---|"""


def read(name: str) -> Any:
    path = Path(os.environ["PIDM_DATA_DIR"]) / "public" / name
    return load_demos(path) if path.exists() else load_published(name)


def coverage(seed: int) -> None:
    print(f"The share of held-out episodes' states with a novelty of at most 1, over {DRAWS} draws of the")
    print("demonstrations (and in the worst draw). The target is 0.99.\n")
    print(f"| Set | {' | '.join(f'From {size}' for size in SIZES)} |\n{'|---' * (len(SIZES) + 1)}|")
    for name in TUNED + OTHERS:
        demos, cells = read(name), []
        spaces = dict(
            zip(("observation_space", "action_space"), infer_spaces(demos, "continuous"), strict=True)
        )
        for size in SIZES:
            shares = []
            for draw in range(seed, seed + DRAWS) if size < len(demos) else ():
                shuffled = demos.sample(len(demos), draw)
                agent = NearestNeighbor(None, shuffled[:size], points=[], **spaces).learn()
                states = np.random.default_rng(draw).permutation(np.vstack(shuffled[size:].observations))
                shares.append((agent.novelty(states[:HELD_OUT]) <= 1).mean())
            cells.append(f"{np.mean(shares):.3f} ({min(shares):.2f})" if shares else "")
        print(
            f"| {name.removesuffix('.npz')}{' (tuned)' * (name in TUNED)} | {' | '.join(cells)} |", flush=True
        )


def decided(rollout: Rollout) -> int:
    """The first observation that shows an outcome."""
    return next((i for i, info in enumerate(rollout.infos) if info.get("success")), len(rollout.rewards))


def foretelling(agent: Any, env: Any, episodes: int, succeeded: Any, seed: int) -> str:
    """A row's cells, from the number of failures on."""
    rollouts = list(play(agent, env, episodes, seed, "evaluate", record=True))
    failed = np.array([not succeeded(rollout) for rollout in rollouts])
    traces = [agent.novelty(np.array(r.observations[: decided(r) + 1])) for r in rollouts]
    usual, first = np.median([len(episode) for episode in agent.get_demos()]), min(map(decided, rollouts))
    cells = [f"{failed.sum()} of {episodes}"]
    early, undecided = int(min(usual / 2, first)), int(min(usual, first))
    for steps, summary in ((early, np.max), (undecided, np.max), (undecided, np.mean), (None, np.max)):
        highest = np.array([summary(trace[:steps]) for trace in traces])
        if min(failed.sum(), (~failed).sum()) < FEWEST:
            cells.append("–")
            continue
        area = mannwhitneyu(highest[failed], highest[~failed]).statistic / failed.sum() / (~failed).sum()
        cells.append(f"{area:.2f}" + (f" ({steps} steps)" if steps and summary is np.max else ""))
    return " | ".join(
        cells + [f"{(highest[group] > 1).sum()} of {group.sum()}" for group in (failed, ~failed)]
    )


def failures(seed: int) -> None:
    print(HEADER)
    for env_id, options, name, kind, count, episodes, succeeded in TASKS:
        env = partial(make_env, env_id, **options)
        demos = read(name)
        if env_id == "CartPole-v1":  # in some of its recordings the expert falls too
            demos = demos[[i for i, episode in enumerate(demos) if len(episode) == 500]]
        agent = make_agent(kind, env, demos.sample(count, seed), seed=seed).learn()
        task = env_id + ", random starts" * ("random_start" in options)
        print(
            f"| {task} | {kind} | {count} | {foretelling(agent, env, episodes, succeeded, seed)} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["coverage", "failures"])
    parser.add_argument("--seed", type=int, default=10)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for part in (coverage, failures):
        if arguments.only in (None, part.__name__):
            part(arguments.seed)
            print()


if __name__ == "__main__":
    main()
