"""What training and `predict` cost, as ratios within one run, in CPU time on one thread.

    python benchmarks/agent_cost.py

The paper preset's time is extrapolated from a few updates. It exits with 1 if a target is missed.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from pidm_agents import BC, PIDM, NearestNeighbor, collect

ENV = "PIDM-Maze-v0"
TIMED_UPDATES = 4


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The least CPU time of several tries."""
    taken = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        taken.append(time.process_time() - began)
    return min(taken)


def paper_seconds(kind: Any, demos: Any) -> float:
    """From the time between updates, so that setting up is not multiplied."""
    agent, marks = kind(ENV, demos, preset="paper"), []
    agent.learn(TIMED_UPDATES + 1, lambda _: marks.append(time.process_time()))
    return (marks[-1] - marks[0]) / TIMED_UPDATES * agent.settings.updates


def predict_seconds(agent: Any, observations: Any) -> float:
    """For one observation."""
    return seconds(lambda: [agent.predict(seen) for seen in observations], 5) / len(observations)


def main() -> None:
    torch.set_num_threads(1)
    demos, missed = collect(ENV, "noisy", 500), False
    print(
        "| Training on 50 demonstrations | Default | Paper preset | Ratio | Target |\n|---|---|---|---|---|"
    )
    for kind in (PIDM, BC):
        default = seconds(lambda kind=kind: kind(ENV, demos[:50]).learn())
        paper = paper_seconds(kind, demos[:50])
        missed |= paper / default < 3000
        print(
            f"| {kind.__name__} | {default:.2f} s | {paper / 3600:.1f} h | {paper / default:,.0f} | 3,000 |"
        )
    print(
        "\n| One `predict` | 5 demonstrations | 50 | 500 | Worst ratio | Target |\n|---|---|---|---|---|---|"
    )
    observations = collect(ENV, "noisy", 1, seed=1)[0].observations
    for kind in (PIDM, BC, NearestNeighbor):
        times = [predict_seconds(kind(ENV, demos[:n]).learn(10), observations) for n in (5, 50, 500)]
        worst = max(times[1] / times[0], times[2] / times[1])
        missed |= worst > 2
        print(f"| {kind.__name__} | {' | '.join(f'{t * 1e6:.0f} µs' for t in times)} | {worst:.2f} | 2 |")
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
