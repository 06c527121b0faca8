"""The defaults on tasks outside the suite `public`, with scripted demonstrators and the Ant's expert.

It compares the designs that need no points, so it turns off the search, which would find the puck's goal.

python benchmarks/other_tasks.py [--out runs/other-tasks]
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents import collect, run_suite


class Puck(gym.Env):
    """Push a puck with momentum to a goal that differs from episode to episode."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = np.append(self.np_random.uniform(-1, 1, 4), [0, 0])  # place, goal, velocity
        return self.state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        place, goal, velocity = self.state.reshape(3, 2)
        velocity[:] = 0.9 * velocity + 0.2 * np.clip(action, -1, 1)
        place += 0.1 * velocity + self.np_random.normal(0, 0.003, 2)
        return self.state.astype(np.float32), -float(np.linalg.norm(place - goal)), False, False, {}


SCRIPTS: dict[str, Callable[[np.ndarray], Any]] = {
    "Puck-v0": lambda seen: np.clip(3 * (seen[2:4] - seen[:2]) - 1.5 * seen[4:], -1, 1),
    "MountainCarContinuous-v0": lambda seen: np.where(seen[1:] > 0, 1, -1).astype(np.float32),
    "FrozenLake8x8-v1": lambda cell: 1 if cell % 8 == 7 else 2 if cell < 8 else 3,
}
SUITE = """
description = "Tasks outside the suite public, with simulated demonstrators and every agent at its defaults."
demos = [1, 5]
rollouts = 20
agents = ["pidm", "bc", "nearest", "random"]
report = [{ kind = "scaled" }]
[envs]
Ant.id = "PIDM-ContextualAnt-v0"
Ant.options = { show_context = true, max_episode_steps = 300 }
Ant.demos = [2]
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/other-tasks"))
    out = parser.parse_args().out
    gym.register("Puck-v0", Puck, max_episode_steps=50)
    for env_id, script in SCRIPTS.items():
        collect(env_id, script, 50).save(out / f"{env_id}.npz")
    suite = out / "other-tasks.toml"
    suite.write_text(SUITE + "".join(f'{name} = {{ data = "{name}.npz" }}\n' for name in SCRIPTS))
    run_suite(suite, out, settings={"points": []}, progress_bar=True)
    print(f"The report is {out / 'report.html'}")


if __name__ == "__main__":
    main()
