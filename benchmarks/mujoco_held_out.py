"""PIDM and its rivals on five public tasks that played no part in choosing any agent's settings.

A sixth, Reacher, has shaped one rule: that sines and cosines are no points.
The demonstrators are simulated: controllers written here. Fetch comes with the extra `door`.

python benchmarks/mujoco_held_out.py [--out runs/held-out]
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from scipy.linalg import solve_discrete_are

from pidm_agents import collect, evaluate, run_suite

Controller = Callable[[Any], Any]


def pump(_: str) -> Controller:
    """Acrobot: push the elbow the way it turns."""
    return lambda seen: 2 * int(seen[5] > 0)


def reach(_: str) -> Controller:
    """Reacher: a spring from the fingertip to the target, and damping."""

    def act(seen: np.ndarray) -> np.ndarray:
        links = np.arctan2(seen[2:4], seen[:2]).cumsum()
        across = np.array([-np.sin(links), np.cos(links)]) * [0.1, 0.11]
        jacobian = np.column_stack([across.sum(axis=1), across[:, 1]])
        turn = np.linalg.solve(jacobian.T @ jacobian + 1e-3 * np.eye(2), -jacobian.T @ seen[8:10])
        return np.clip(0.25 * turn - 0.05 * seen[6:8], -1, 1)

    return act


def pick(_: str) -> Controller:
    """Fetch: come down on the block, close the fingers, and carry it to the goal."""

    def act(seen: dict[str, np.ndarray]) -> np.ndarray:
        to_block, opening = seen["observation"][6:9], seen["observation"][9:11].sum()
        if np.linalg.norm(to_block) > 0.015 and (opening > 0.055 or opening < 0.04):
            move, fingers = to_block + np.array([0, 0, min(2 * np.linalg.norm(to_block[:2]), 0.06)]), 1
        else:
            move, fingers = (seen["desired_goal"] - seen["achieved_goal"]) * (opening < 0.055), -1
        return np.append(np.clip(10 * move, -1, 1), fingers).astype(np.float32)

    return act


def balance(env_id: str) -> Controller:
    """A cart with one pole or two: the linear-quadratic regulator of the simulator at rest."""
    with gym.make(env_id) as env:
        model, limit = env.unwrapped.model, env.action_space.high  # type: ignore[attr-defined]

        def step(values: np.ndarray) -> np.ndarray:
            data = mujoco.MjData(model)
            data.qpos, data.qvel, data.ctrl = np.split(values, [model.nq, 2 * model.nq])
            mujoco.mj_step(model, data, env.unwrapped.frame_skip)  # type: ignore[attr-defined]
            return np.r_[data.qpos, data.qvel]

        slopes = np.array(
            [(step(nudge) - step(-nudge)) / 2e-4 for nudge in 1e-4 * np.eye(2 * model.nq + 1)]
        ).T
    a, b = slopes[:, :-1], slopes[:, -1:]
    cost = solve_discrete_are(a, b, np.eye(len(a)), [[100]])
    gain = np.linalg.solve(100 + b.T @ cost @ b, b.T @ cost @ a)

    def act(seen: np.ndarray) -> np.ndarray:
        state = seen if len(seen) == 4 else np.r_[seen[0], np.arctan2(seen[1:3], seen[3:5]), seen[5:8]]
        return np.clip(-gain @ state, -limit, limit)

    return act


def swim(env_id: str) -> Controller:
    """Swimmer: a linear policy, by random search (Mania et al., 2018)."""
    rng, weights = np.random.default_rng(0), np.zeros((2, 8))

    def policy(tried: np.ndarray) -> Controller:
        return lambda seen: np.clip(tried @ seen, -1, 1)

    with gym.make(env_id) as env:
        for seed in range(25):
            nudges = rng.normal(size=(4, *weights.shape))
            up, down = np.array(
                [[evaluate(policy(weights + s * n), env, 1, seed).mean for n in nudges] for s in (0.3, -0.3)]
            )
            weights = weights + 0.3 * np.tensordot(up - down, nudges, 1) / 4 / np.std([up, down])
    return policy(weights)


TASKS = {
    "Acrobot-v1": pump,
    "Reacher-v4": reach,
    "gymnasium_robotics:FetchPickAndPlace-v4": pick,
    "InvertedPendulum-v4": balance,
    "InvertedDoublePendulum-v4": balance,
    "Swimmer-v4": swim,
}
SUITE = """
description = "Simulated demonstrators, on tasks that shaped no agent's settings, but for Reacher."
demos = [1, 5]
seeds = 3
rollouts = 10
report = [{ kind = "scaled" }]
[agents]
pidm = {}
bc = { settings = { jitter = 0 } }
nearest = {}
darp = {}
diffusion = { settings = { execute = 2 } }
random = {}
[envs]
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/held-out"))
    out = parser.parse_args().out
    suite, text = out / "held-out.toml", SUITE
    for env_id, controller in TASKS.items():
        name = env_id.rpartition(":")[2]
        if not (path := out / f"{name}.npz").exists():
            collect(env_id, controller(env_id), 20).save(path)
        text += f'{name} = {{ id = "{env_id}", data = "{name}.npz" }}\n'
    suite.write_text(text)
    run_suite(suite, out, progress_bar=True)
    print(f"The report is {out / 'report.html'}")


if __name__ == "__main__":
    main()
