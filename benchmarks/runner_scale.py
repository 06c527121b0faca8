"""How `pidm bench` grows with the number of trials, and the most memory that a worker takes. For Linux.

    python benchmarks/runner_scale.py

The scaling runs use the cheapest agent, so that the runner's own work shows. It exits with 1 on a miss.
"""

import os
import resource
import sys
import tempfile
from typing import Any

from pidm_agents import run_suite


def cpu_seconds(**narrowed: Any) -> float:
    """Of the runner and its worker together."""
    before = sum(os.times()[:4])
    with tempfile.TemporaryDirectory() as out:
        if len(run_suite("navigation", out, workers=1, **narrowed).failed):
            sys.exit("a trial failed")
    return sum(os.times()[:4]) - before


def main() -> None:
    cheap = {"envs": ["Zigzag"], "agents": ["nearest"], "demos": [1, 2]}
    cpu_seconds(envs=["Multiroom"], demos=[50], seeds=1)  # the largest trials, and the first imports
    few, some, many = (cpu_seconds(**cheap, seeds=seeds) for seeds in (1, 31, 301))
    growth = (many - few) / (some - few)
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"2, 62 and 602 trials: {few:.1f}, {some:.1f} and {many:.1f} CPU-seconds")
    print(f"Past the start-up, ten times the trials take {growth:.1f} times as long (target: about 10)")
    print(f"The largest worker took {gigabytes:.2f} GB (target: 2)")
    sys.exit(int(growth > 15 or gigabytes > 2))


if __name__ == "__main__":
    main()
