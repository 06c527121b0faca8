"""How many held-out demonstrated states count as familiar, and how well novelty predicts failure.

Run it as `PIDM_DATA_DIR=path/to/data python benchmarks/novelty.py PART`.
Novelty's constants were chosen with the seeds 0 to 3, on the sets that are marked as tuned.
"""

import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measuring import print_header, print_row, run_part
from scipy.stats import mannwhitneyu

from pidm_agents import NearestNeighbor, collect, load_demos, load_published, make_agent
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
# Some of the tasks on which the suite `metaworld` has both successes and failures.
ARM_TASKS = [
    *((task, "pidm", 1) for task in ("basketball-v3", "stick-pull-v3", "peg-unplug-side-v3")),
    *((task, "nearest", 5) for task in ("push-v3", "pick-place-wall-v3")),
]
ARM_POINTS = ["0:3", "4:7", "11:14", "36:39"]
HEADER = """The AUROC of an episode's highest novelty for its failure. The target is 0.85. *Early* is the
first half of a median demonstration's steps, and *undecided* is all of them. Both stop before any episode of
the row has ended or succeeded. *Mean* takes the undecided steps' mean in place of their highest. *Hindsight*
is each whole episode, and foretells nothing. The last two columns count the episodes that ever pass 1.

| Task | Agent | Demonstrations | Failed | Early | Undecided | Mean | Hindsight | Failures | Others |
|---|---|---|---|---|---|---|---|---|---|"""


def read(name: str) -> Any:
    path = Path(os.environ["PIDM_DATA_DIR"]) / "public" / name
    return load_demos(path) if path.exists() else load_published(name)


def coverage(seed: int = 10) -> None:
    """The share of held-out states that count as familiar, on 15 published sets."""
    print(f"The share of held-out episodes' states with a novelty of at most 1, over {DRAWS} draws of the")
    print("demonstrations (and in the worst draw). The target is 0.99.\n")
    print_header("Set", *(f"From {size}" for size in SIZES))
    for name in TUNED + OTHERS:
        demos, cells = read(name), []
        observation_space, action_space = infer_spaces(demos, "continuous")
        spaces = {"observation_space": observation_space, "action_space": action_space}
        for size in SIZES:
            shares = []
            for draw in range(seed, seed + DRAWS) if size < len(demos) else ():
                shuffled = demos.sample(len(demos), draw)
                agent = NearestNeighbor(None, shuffled[:size], points=[], **spaces).learn()
                states = np.random.default_rng(draw).permutation(np.vstack(shuffled[size:].observations))
                shares.append((agent.novelty(states[:HELD_OUT]) <= 1).mean())
            cells.append(f"{np.mean(shares):.3f} ({min(shares):.2f})" if shares else "")
        print_row(name.removesuffix(".npz") + " (tuned)" * (name in TUNED), *cells)


def outcome_step(rollout: Rollout) -> int:
    """Return the index of the first observation that shows a success, or else of the last one."""
    return next((i for i, info in enumerate(rollout.infos) if info.get("success")), len(rollout.rewards))


def failure_cells(agent: Any, env: Any, episodes: int, succeeded: Any, seed: int) -> list[str]:
    """Play the agent, and return a row of `HEADER`'s table from the column "Failed" on."""
    rollouts = list(play(agent, env, episodes, seed, "evaluate", record=True))
    failed = np.array([not succeeded(rollout) for rollout in rollouts])
    traces = [agent.novelty(np.array(r.observations[: outcome_step(r) + 1])) for r in rollouts]
    usual, first = (
        np.median([len(episode) for episode in agent.get_demos()]),
        min(map(outcome_step, rollouts)),
    )
    cells = [f"{failed.sum()} of {episodes}"]
    early, undecided = int(min(usual / 2, first)), int(min(usual, first))
    for steps, summary in ((early, np.max), (undecided, np.max), (undecided, np.mean), (None, np.max)):
        highest = np.array([summary(trace[:steps]) for trace in traces])
        if min(failed.sum(), (~failed).sum()) < FEWEST:
            cells.append("–")
            continue
        area = mannwhitneyu(highest[failed], highest[~failed]).statistic / failed.sum() / (~failed).sum()
        cells.append(f"{area:.2f}" + (f" ({steps} steps)" if steps and summary is np.max else ""))
    return cells + [f"{(highest[group] > 1).sum()} of {group.sum()}" for group in (failed, ~failed)]


def failures(seed: int = 10) -> None:
    """How well novelty predicts failure, from published demonstrations."""
    print(HEADER)
    for env_id, options, name, agent_name, count, episodes, succeeded in TASKS:
        env = partial(make_env, env_id, **options)
        demos = read(name)
        if env_id == "CartPole-v1":  # in some of its recordings the expert falls too
            demos = demos[[i for i, episode in enumerate(demos) if len(episode) == 500]]
        agent = make_agent(agent_name, env, demos.sample(count, seed), seed=seed).learn()
        task = env_id + ", random starts" * ("random_start" in options)
        print_row(task, agent_name, count, *failure_cells(agent, env, episodes, succeeded, seed))


def metaworld(seed: int = 10, episodes: int = 30) -> None:
    """The same on Meta-World, from simulated demonstrations."""
    print(HEADER)
    for task, agent_name, count in ARM_TASKS:
        env = make_env("PIDM-MetaWorld-v0", task=task)
        demos = collect(env, episodes=count, seed=seed, successes_only=True)
        agent = make_agent(agent_name, env, demos, points=ARM_POINTS).learn()
        print_row(task, agent_name, count, *failure_cells(agent, env, episodes, lambda r: r.success, seed))


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    run_part(__doc__, coverage, failures, metaworld)
