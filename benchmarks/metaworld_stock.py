"""PIDM at its defaults on Meta-World's own environments, from one demonstration by their scripts.

    python benchmarks/metaworld_stock.py [TASK...] [--seeds 3] [--rollouts 20] [--workers 2]

The protocol is that of the suite `metaworld`, but the simulator is the library's, through its public
interface. So there are 50 placements a task, and a first observation can hold an object's earlier position.
The episodes of a task follow one another on one simulator, as they do for the library's users.
"""

import multiprocessing
from functools import partial
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import torch
import typer
from measuring import print_header, print_row

from pidm_agents import PIDM, collect, evaluate
from pidm_agents.experiments.spec import grid_parts, load_suite
from pidm_agents.reports.blocks import estimate
from pidm_envs.arms.base import ArmTask
from pidm_envs.arms.meta_world import Script

STEPS = 250
SHOWN = 10  # placements that are kept for demonstrations; rollouts have the others


class Stock(ArmTask):
    """One of the library's simulators, which takes one of its `placements` at each reset."""

    def __init__(self, simulator: Any, placements: list[Any]) -> None:
        super().__init__(4, None)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (39,), np.float64)
        self._simulator, self.placements = simulator, placements

    def _begin(self) -> np.ndarray:
        self._simulator.set_task(self.placements[self.np_random.integers(len(self.placements))])
        return self._simulator.reset()[0]

    def _advance(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        observation, reward, _, _, info = self._simulator.step(action)
        return observation, reward, info["success"]


def successes(task: str, seeds: int, rollouts: int) -> list[float]:
    """The success rate from each seed's demonstration."""
    import metaworld

    benchmark, rates = metaworld.MT1(task, seed=0), []
    simulator, placements = benchmark.train_classes[task](), benchmark.train_tasks
    shown, scored = (
        gym.wrappers.TimeLimit(Stock(simulator, part), STEPS)
        for part in (placements[:SHOWN], placements[SHOWN:])
    )
    scored.reset(seed=0)  # so that the first demonstration follows another placement too
    for seed in range(seeds):
        agent = PIDM(shown, collect(shown, Script(task), seed=seed, successes_only=True), seed=seed).learn()
        rates.append(evaluate(agent, scored, rollouts, seed, measure="success").mean)
    return rates


def main(
    tasks: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: int = 3,
    rollouts: int = 20,
    workers: int = 2,
) -> None:
    halves = {task: half for half, task in map(grid_parts, load_suite("metaworld").envs)}
    tasks, means = tasks or list(halves), {"all": []}
    print(f"Success from one demonstration with nothing declared: {seeds} seeds of {rollouts} rollouts.\n")
    print_header("Task", "Mean", "Worst seed")
    with multiprocessing.Pool(workers, torch.set_num_threads, [1]) as pool:
        played = pool.imap(partial(successes, seeds=seeds, rollouts=rollouts), tasks)
        for task, rates in zip(tasks, played, strict=True):
            print_row(f"{task} ({halves[task]})", f"{np.mean(rates):.2f}", f"{min(rates):.2f}")
            for group in ("all", halves[task]):
                means.setdefault(group, []).append(np.mean(rates))
    print()
    print_header("Tasks", "Mean, with a 95% interval over tasks")
    for group, rates in means.items():
        print_row(f"{group} ({len(rates)})", estimate(rates, bounds=(0, 1)))


if __name__ == "__main__":
    typer.run(main)
