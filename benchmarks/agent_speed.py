"""The CPU time of training and of `predict`, on one thread. A part fails if it misses a target.

Run it as `python benchmarks/agent_speed.py PART`. The targets are ratios within one run.
"""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from measuring import cpu_seconds, peak_bytes, print_header, print_row, require, run_part, timed
from stable_baselines3 import PPO

from pidm_agents import (
    BC,
    PIDM,
    NearestNeighbor,
    collect,
    evaluate,
    export_onnx,
    load_onnx,
    load_published,
    make_expert,
)

MAZE, TOUR = "PIDM-Maze-v0", "PIDM-Tour-v0"
TOUR_FRAME_SECONDS = 1 / 30
TIMED_UPDATES = 4


def step_seconds(policy: Any, observations: np.ndarray) -> np.ndarray:
    """Return the (steps,) CPU seconds of `predict` along one episode."""
    state, marks = None, [time.process_time()]
    for observation in observations:
        _, state = policy.predict(observation, state, deterministic=True)
        marks.append(time.process_time())
    return np.diff(marks)


def median_microseconds(cases: Sequence[tuple[Any, np.ndarray]], rounds: int) -> np.ndarray:
    """Return the median time of a step for each policy and episode, over rounds in which they take turns."""
    return 1e6 * np.median([[step_seconds(*case).mean() for case in cases] for _ in range(rounds)], axis=0)


def paper_training_seconds(agent_class: Any, demos: Any) -> float:
    """Extrapolate the paper preset's training time from a few updates, leaving out its set-up."""
    agent, marks = agent_class(MAZE, demos, preset="paper"), []
    agent.learn(TIMED_UPDATES + 1, lambda _: marks.append(time.process_time()))
    return (marks[-1] - marks[0]) / TIMED_UPDATES * agent.settings.updates


def predict(rounds: int = 40) -> None:
    """PIDM and its ONNX file against Stable-Baselines3's PPO. It needs the human Maze data."""
    demos, ppo, met = load_published("maze_human"), PPO("MlpPolicy", MAZE, device="cpu"), True
    print("One `predict` on Maze. The targets are 1 of PPO's time for PIDM, and 0.33 for its ONNX file.\n")
    print_header("Demonstrations", "PPO", "PIDM", "Ratio", "ONNX", "Ratio")
    for count in (1, 5, 50):
        agent = PIDM(MAZE, demos[:count]).learn()
        with tempfile.TemporaryDirectory() as folder:
            export_onnx(agent, file := Path(folder, "maze.onnx"))
            cases = [(policy, demos[-1].observations) for policy in (ppo, agent, load_onnx(file))]
        base, ours, exported = median_microseconds(cases, rounds)
        met &= ours <= base and exported <= base / 3
        print_row(count, f"{base:.0f} µs", *(f"{own:.0f} µs | {own / base:.2f}" for own in (ours, exported)))
    require(met)


def maze(rounds: int = 5) -> None:
    """Training against the paper's preset, and `predict` as the demonstrations grow."""
    demos, met = collect(MAZE, "noisy", 500), True
    print_header("Training on 50 demonstrations", "Default", "Paper preset", "Ratio", "Target")
    for agent_class in (PIDM, BC):
        default = cpu_seconds(lambda cls: cls(MAZE, demos[:50]).learn(), agent_class, repeats=3)
        paper = paper_training_seconds(agent_class, demos[:50])
        met &= paper / default >= 3000
        times = f"{default:.2f} s", f"{paper / 3600:.1f} h", f"{paper / default:,.0f}"
        print_row(agent_class.__name__, *times, "3,000")
    print()
    print_header("One `predict`", "5 demonstrations", "50", "500", "Worst ratio", "Target")
    observations = collect(MAZE, "noisy", 1, seed=1)[0].observations
    for agent_class in (PIDM, BC, NearestNeighbor):
        cases = [(agent_class(MAZE, demos[:count]).learn(10), observations) for count in (5, 50, 500)]
        steps = median_microseconds(cases, rounds)
        worst = max(steps[1:] / steps[:-1])
        met &= worst <= 2
        print_row(agent_class.__name__, *(f"{step:.0f} µs" for step in steps), f"{worst:.2f}", 2)
    require(met)


def metaworld(rounds: int = 40) -> None:
    """The design `relative`: its training against BC's, and its `predict` against PIDM's on Maze."""
    maze_demos, met = collect(MAZE, "noisy"), True
    on_maze = PIDM(MAZE, maze_demos).learn(), maze_demos[0].observations[:60]
    print("Five demonstrations, by default. The targets are 1 of BC's training and 2 of Maze's `predict`.\n")
    print_header("Task", "Training", "BC's", "Ratio", "`predict`", "On Maze", "Ratio")
    for task in ("pick-place-v3", "plate-slide-v3"):  # a grasp and a push
        env = gym.make("PIDM-MetaWorld-v0", task=task)
        demos = collect(env, episodes=5, successes_only=True)
        (agent, ours), (_, cloning) = (
            timed(lambda cls, *given: cls(*given).learn(), cls, env, demos) for cls in (PIDM, BC)
        )
        arm, base = median_microseconds([(agent, demos[0].observations), on_maze], rounds)
        met &= ours <= cloning and arm <= 2 * base
        training = f"{ours:.2f} s", f"{cloning:.1f} s", f"{ours / cloning:.3f}"
        print_row(task, *training, f"{arm:.0f} µs", f"{base:.0f} µs", f"{arm / base:.2f}")
    require(met)


def tour(encoder: str = "pixels", demos: int = 30, episodes: int = 100) -> None:
    """The time from a frame to an action, the peak memory, and how often the demonstrator finishes."""
    with gym.make(TOUR, repeats=1, image_size=16) as env:  # the demonstrator reads no frames
        finished = (evaluate(make_expert(env), env, episodes, deterministic=False).scores == 1).mean()
    print(f"The demonstrator finishes {finished:.0%} of {episodes} episodes (target: 95%)\n")
    recorded, met = collect(TOUR, episodes=demos + 1), finished >= 0.95
    print_header("Agent", "Encoder", "Demonstrations", "Median", "99th percentile", "Of a frame")
    for agent_class in (PIDM, BC):
        agent = agent_class(TOUR, recorded[:demos], encoder=encoder).learn(50)
        median, worst = np.percentile(step_seconds(agent, recorded[-1].observations), [50, 99])
        met &= worst <= TOUR_FRAME_SECONDS
        times = f"{median * 1e3:.1f} ms", f"{worst * 1e3:.1f} ms", f"{worst / TOUR_FRAME_SECONDS:.0%}"
        print_row(agent_class.__name__, encoder, demos, *times)
    gigabytes = peak_bytes() / 2**30
    print(f"\nRecording and learning from {demos} demonstrations took {gigabytes:.2f} GB (target: 4)")
    require(met and gigabytes <= 4)


if __name__ == "__main__":
    torch.set_num_threads(1)
    run_part(__doc__, predict, maze, metaworld, tour)
