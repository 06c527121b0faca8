"""What a history costs at ten times the usual size. The demonstrations are random walks.

    python benchmarks/history_scale.py

Each figure is a ratio within this run. It exits with 1 on a miss.
"""

import sys
import time
import tracemalloc
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from pidm_agents import PIDM, Demonstrations

WIDTH, ACTIONS = 40, 12
SPACES: dict[str, Any] = {
    "observation_space": Box(-np.inf, np.inf, (WIDTH,)),
    "action_space": Box(-1, 1, (ACTIONS,)),
}


def walks(episodes: int, length: int) -> Demonstrations:
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (episodes, length, ACTIONS))
    moves = actions @ rng.normal(size=(ACTIONS, WIDTH))
    return Demonstrations.from_arrays(list(moves.cumsum(axis=1) - moves), list(actions))


def trained(demos: Demonstrations, **settings: Any) -> PIDM:
    return PIDM(None, demos, points=[], angles=[], ignore=(), **SPACES, **settings).learn(1)


def megabytes(history: int, steering: str) -> tuple[float, float]:
    """The peak of NumPy's arrays in training, and the tensors of the policy."""
    tracemalloc.start()
    policy = trained(walks(1, 300), history=history, steering=steering).policy
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, sum(tensor.nbytes for tensor in policy.state_dict().values()) / 1e6


def seconds(function: Any) -> float:
    """The least CPU time of three calls."""
    found = []
    for _ in range(3):
        began = time.process_time()
        function()
        found.append(time.process_time() - began)
    return min(found)


def main() -> None:
    agent = trained(walks(2, 100), history="all")
    rows = []
    for steering in ("full", "controllable"):
        usual, long = megabytes(100, steering), megabytes(1000, steering)
        for what, *sizes in zip(("NumPy's peak in training", "The policy"), usual, long, strict=True):
            rows.append((f"`history` 100 and 1,000, steering `{steering}`: {what}", "MB", *sizes, 10))

    def preparing(episodes: int, length: int) -> float:
        dataset = agent.tabulate(walks(episodes, length))
        return 1000 * seconds(lambda: agent.pipeline.with_history(dataset))

    about = '`history="all"`: '
    times = preparing(20, 1000), preparing(2, 10_000)
    rows.append((f"{about}preparing 20,000 steps, in episodes of 1,000 and 10,000", "ms", *times, 1))

    state, seen, times_at = None, walks(1, 10_000)[0].observations, {}
    for step, observation in enumerate(seen, 1):
        _, state = agent.predict(observation, state)
        if step in (1000, 10_000):
            times_at[step] = 10 * seconds(lambda s=state: [agent.predict(seen[0], s) for _ in range(100)])
    rows.append((f"{about}an action at steps 1,000 and 10,000", "ms", *times_at.values(), 1))

    print(f"With {WIDTH} observed numbers and {ACTIONS} actions.\n")
    print("| | Usual | Ten times | Ratio | Target |\n|---|---|---|---|---|")
    for what, unit, usual_cost, cost, target in rows:
        print(
            f"| {what} | {usual_cost:.3g} {unit} | {cost:.3g} {unit} | {cost / usual_cost:.1f} | {target} |"
        )
    sys.exit(int(any(cost > 1.5 * target * usual_cost for *_, usual_cost, cost, target in rows)))


if __name__ == "__main__":
    main()
