"""Compare the built-in navigation demonstrators with the published recordings.

    PIDM_DATA_DIR=path/to/data python benchmarks/demonstrators.py

Without PIDM_DATA_DIR it measures the built-in ones alone. It exits with 1 if one finishes under 98%.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy.spatial import cKDTree

import pidm_envs  # noqa: F401

TASKS = {"FourRoom": "four_room", "Zigzag": "zigzag", "Maze": "maze", "Multiroom": "multiroom"}
PUBLISHED = {"planner": "astar", "noisy": "human"}
SET_SIZE = 50  # as in the published sets; the spreads depend on it
SQUARE = 40  # the side, in pixels, of the squares within which actions are compared

Episode = tuple[np.ndarray, np.ndarray]  # (T + 1, width) states and (T, 2) actions


def play(task: str, name: str, seeds: range) -> list[Episode]:
    env = gym.make(f"PIDM-{task}-v0")
    expert = env.unwrapped.experts[name]()
    episodes = []
    for seed in seeds:
        expert.reset(np.random.default_rng([seed, 1]))
        state, info = env.reset(seed=seed)
        states, actions, done = [state], [], False
        while not done:
            actions.append(expert.act(state, info))
            state, _, terminated, truncated, info = env.step(actions[-1])
            states.append(state)
            done = terminated or truncated
        episodes.append((np.array(states), np.array(actions)))
    return episodes


def read_published(folder: Path) -> list[Episode]:
    episodes = []
    for file in sorted(folder.glob("*_trajectory_data.npz")):
        with np.load(file) as episode:
            episodes.append((episode["state"], episode["action"]))
    if not episodes:
        sys.exit(f"{folder} holds no published episodes; check PIDM_DATA_DIR")
    return episodes


def positions(states: np.ndarray) -> np.ndarray:
    """(T, 3) positions, with a third axis that sets the legs to different goals far apart."""
    return np.column_stack([states[:-1, :2], 1e4 * states[:-1, 4::3].sum(axis=1)])


def path_spread(episodes: list[Episode]) -> float:
    """The mean distance in pixels from a visited position to the next episode's path to the same goal."""
    distances = []
    for (states, _), (other, _) in zip(episodes, episodes[1:] + episodes[:1], strict=True):
        corners, ends = positions(other), positions(other)
        ends[:, :2] = other[1:, :2]
        path = np.concatenate(np.linspace(corners, ends, 10))
        distances.append(cKDTree(path).query(positions(states))[0])
    distances = np.concatenate(distances)
    return distances[distances < 1e4].mean()


def action_variance(episodes: list[Episode]) -> float:
    """The variance of the action, summed over its axes, among steps in one square with one goal."""
    squares = np.concatenate([positions(states) for states, _ in episodes]) // SQUARE
    actions = np.concatenate([actions for _, actions in episodes])
    _, group, counts = np.unique(squares, axis=0, return_inverse=True, return_counts=True)
    group = group.ravel()
    means = np.stack([np.bincount(group, axis) / counts for axis in actions.T], axis=1)
    return ((actions - means[group]) ** 2).sum() / (len(actions) - len(counts))


def report(task: str, source: str, episodes: list[Episode]) -> float:
    """Print one row of the table, and return the share of episodes that were finished."""
    finished = np.mean([states[-1, -1] for states, _ in episodes])
    lengths = [len(actions) for _, actions in episodes]
    sets = [episodes[first : first + SET_SIZE] for first in range(0, len(episodes), SET_SIZE)]
    spread = np.mean([path_spread(one) for one in sets])
    variance = np.mean([action_variance(one) for one in sets])
    print(
        f"| {task} | {source} | {finished:.1%} | {np.mean(lengths):.0f} | {np.std(lengths, ddof=1):.1f} "
        f"| {spread:.1f} | {variance:.2f} |"
    )
    return finished


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sets", type=int, default=10, help=f"sets of {SET_SIZE} episodes for each row")
    parser.add_argument("--seed", type=int, default=0, help="the first episode's seed")
    args = parser.parse_args()
    seeds = range(args.seed, args.seed + args.sets * SET_SIZE)
    data = os.environ.get("PIDM_DATA_DIR")

    print("| Task | Demonstrator | Finished | Mean length | SD of length | Path spread | Action variance |")
    print("|---|---|---|---|---|---|---|")
    finished, seconds = [], dict.fromkeys(PUBLISHED, 0.0)
    for task, stem in TASKS.items():
        for name, source in PUBLISHED.items():
            began = time.process_time()
            episodes = play(task, name, seeds)
            seconds[name] += time.process_time() - began
            finished.append(report(task, f"`{name}`", episodes))
            if data:
                folder = Path(data) / "navigation" / f"{stem}_{source}_data"
                report(task, "published " + source.replace("astar", "A*"), read_published(folder))
    for name, spent in seconds.items():
        print(f"{name}: {1000 * spent / len(seeds) / len(TASKS):.1f} ms an episode, searches included")
    sys.exit(int(min(finished) < 0.98))


if __name__ == "__main__":
    main()
