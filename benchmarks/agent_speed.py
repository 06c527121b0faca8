"""The CPU time of training and of `predict`, on one thread. A part fails if it misses a target.

Run it as `python benchmarks/agent_speed.py PART`. The targets are ratios within one run.
"""

import tempfile
import time
from collections.abc import Iterable, Sequence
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
from pidm_agents.data import trees

MAZE, TOUR = "PIDM-Maze-v0", "PIDM-Tour-v0"
TOUR_FRAME_SECONDS = 1 / 30
TIMED_UPDATES = 4
ARM_TASKS = (  # an id, a task and its number of arms
    ("PIDM-SO101-v0", "pick-place", 1),
    ("PIDM-SO101-v0", "sort", 1),
    ("PIDM-Aloha-v0", "transfer-cube", 2),
    ("PIDM-MetaWorld-v0", "pick-place-wall-v3", 1),
)


def step_seconds(policy: Any, observations: Iterable[Any]) -> np.ndarray:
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


def follower(rounds: int = 10, seed: int = 0) -> None:
    """The follower from one demonstration: its learning, and its step against Stable-Baselines3's PPO."""
    met = True
    print("The targets are 2 s to learn, and a median `predict` of 2 ms for one arm. Ratios are to PPO's.\n")
    print_header("Task", "Arms", "Learning", "PPO", "`predict`", "99th percentile", "Ratio", "ONNX", "Ratio")
    for env_id, task, arms in ARM_TASKS:
        with gym.make(env_id, task=task) as env, tempfile.TemporaryDirectory() as folder:
            demos = collect(env, episodes=1, seed=seed, successes_only=True)
            agent, learning = timed(lambda *given: PIDM(*given).learn(), env, demos)
            export_onnx(agent, file := Path(folder, "arm.onnx"))
            network = (
                "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
            )
            policies = PPO(network, env, device="cpu"), agent, load_onnx(file)
            # The agent's own episode at another placement, so that a replay warps and waits as it did.
            seen = collect(env, agent, seed=seed + 1)[0].observations
        observations = [trees.take(seen, step) for step in range(trees.length(seen))]
        steps = 1e3 * np.hstack([[step_seconds(it, observations) for it in policies] for _ in range(rounds)])
        base, ours, exported = np.median(steps, axis=1)
        met &= learning < 2 and (ours < 2 or arms > 1)
        times = (f"{step:.2f} ms" for step in (base, ours, np.percentile(steps[1], 99)))
        ratios = f"{ours / base:.1f}", f"{exported:.2f} ms", f"{exported / base:.1f}"
        print_row(f"`{env_id}` {task}", arms, f"{learning:.2f} s", *times, *ratios)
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
    run_part(__doc__, predict, maze, follower, tour)
