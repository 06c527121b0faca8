"""Suites on Gymnasium tasks that have no published demonstrations, with scripted demonstrators.

    python benchmarks/other_tasks.py SUITE [--out DIR] [options of pidm bench]

It records the demonstrations that DIR lacks, and runs benchmarks/SUITE.toml on them. They need the
extras `mujoco` and `door`, and Box2D.
"""

import argparse
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.linalg import solve_discrete_are

from pidm_agents import collect, evaluate
from pidm_agents.cli.main import main as pidm

Controller = Callable[[Any], Any]  # from an observation to an action


class Puck(gym.Env):
    """Push a puck with momentum to a goal that differs from episode to episode."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = np.append(self.np_random.uniform(-1, 1, 4), [0, 0])  # position, goal, velocity
        return self.state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        position, goal, velocity = self.state.reshape(3, 2)
        velocity[:] = 0.9 * velocity + 0.2 * np.clip(action, -1, 1)
        position += 0.1 * velocity + self.np_random.normal(0, 0.003, 2)
        return self.state.astype(np.float32), -float(np.linalg.norm(position - goal)), False, False, {}


def push_puck(observation: np.ndarray) -> np.ndarray:
    """Puck: a spring to the goal, and damping."""
    return np.clip(3 * (observation[2:4] - observation[:2]) - 1.5 * observation[4:], -1, 1)


def rock(observation: np.ndarray) -> np.ndarray:
    """MountainCar: push the way the car moves."""
    return np.where(observation[1:] > 0, 1, -1).astype(np.float32)


def follow_shore(cell: int) -> int:
    """FrozenLake: go up to the top row, right along it, and down the last column."""
    return 1 if cell % 8 == 7 else 2 if cell < 8 else 3


def swing(observation: np.ndarray) -> int:
    """Acrobot: push the elbow the way it turns."""
    return 2 * int(observation[5] > 0)


def reach(observation: np.ndarray) -> np.ndarray:
    """Reacher: a spring from the fingertip to the target, and damping."""
    links = np.arctan2(observation[2:4], observation[:2]).cumsum()
    across = np.array([-np.sin(links), np.cos(links)]) * [0.1, 0.11]
    jacobian = np.column_stack([across.sum(axis=1), across[:, 1]])
    turn = np.linalg.solve(jacobian.T @ jacobian + 1e-3 * np.eye(2), -jacobian.T @ observation[8:10])
    return np.clip(0.25 * turn - 0.05 * observation[6:8], -1, 1)


def pick(observation: dict[str, np.ndarray]) -> np.ndarray:
    """Fetch: come down on the block, close the fingers, and carry it to the goal."""
    to_block, opening = observation["observation"][6:9], observation["observation"][9:11].sum()
    if np.linalg.norm(to_block) > 0.015 and (opening > 0.055 or opening < 0.04):
        move, fingers = to_block + np.array([0, 0, min(2 * np.linalg.norm(to_block[:2]), 0.06)]), 1
    else:
        move, fingers = (observation["desired_goal"] - observation["achieved_goal"]) * (opening < 0.055), -1
    return np.append(np.clip(10 * move, -1, 1), fingers).astype(np.float32)


def balancer(env: gym.Env) -> Controller:
    """A cart with one pole or two: the linear-quadratic regulator of the simulator at rest."""
    import mujoco

    model, limit = env.unwrapped.model, env.action_space.high

    def step(values: np.ndarray) -> np.ndarray:
        data = mujoco.MjData(model)
        data.qpos, data.qvel, data.ctrl = np.split(values, [model.nq, 2 * model.nq])
        mujoco.mj_step(model, data, env.unwrapped.frame_skip)
        return np.r_[data.qpos, data.qvel]

    slopes = np.array([(step(nudge) - step(-nudge)) / 2e-4 for nudge in 1e-4 * np.eye(2 * model.nq + 1)]).T
    a, b = slopes[:, :-1], slopes[:, -1:]
    cost = solve_discrete_are(a, b, np.eye(len(a)), [[100]])
    gain = np.linalg.solve(100 + b.T @ cost @ b, b.T @ cost @ a)

    def act(observation: np.ndarray) -> np.ndarray:
        state = observation
        if len(observation) > 4:  # two poles show their angles as sines and cosines
            state = np.r_[observation[0], np.arctan2(observation[1:3], observation[3:5]), observation[5:8]]
        return np.clip(-gain @ state, -limit, limit)

    return act


def swimmer(env: gym.Env) -> Controller:
    """Swimmer: a linear policy, by random search (Mania et al., 2018)."""
    rng, weights = np.random.default_rng(0), np.zeros((2, 8))

    def policy(tried: np.ndarray) -> Controller:
        return lambda observation: np.clip(tried @ observation, -1, 1)

    for seed in range(25):
        nudges = rng.normal(size=(4, *weights.shape))
        up, down = np.array(
            [[evaluate(policy(weights + s * n), env, 1, seed).mean for n in nudges] for s in (0.3, -0.3)]
        )
        weights = weights + 0.3 * np.tensordot(up - down, nudges, 1) / 4 / np.std([up, down])
    return policy(weights)


def lander(env: gym.Env) -> Controller:
    """LunarLander: Gymnasium's own controller."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return partial(heuristic, env)


def walker(env: gym.Env) -> Controller:
    """BipedalWalker: Gymnasium's own controller, which goes through the three stages of a stride."""
    from gymnasium.envs.box2d.bipedal_walker import BipedalWalkerHeuristics

    stride, hull = None, None

    def act(observation: np.ndarray) -> np.ndarray:
        nonlocal stride, hull
        if env.unwrapped.hull is not hull:  # a new episode
            stride, hull = BipedalWalkerHeuristics(), env.unwrapped.hull
        return stride.step_heuristic(observation).astype(np.float32)

    return act


def thruster(env: gym.Env) -> Controller:
    """PointMaze: full thrust along each axis, one way or the other, around the U to the goal."""

    def act(observation: dict[str, np.ndarray]) -> np.ndarray:
        (place, speed), goal = observation["observation"].reshape(2, 2), observation["desired_goal"]
        in_sight = min(place[0], goal[0]) > 0.6 or (place[1] * goal[1] > 0 and abs(place[1]) > 0.6)
        if not (in_sight and (abs(goal[1]) > 0.6 or place[0] > 0.6)):
            goal = np.array([1, np.sign(goal[1] if place[0] > 0.6 else place[1])])
        return np.where(goal - place > 0.3 * speed, 1, -1).astype(np.float32)

    return act


def planner(env: gym.Env) -> Controller:
    """CliffWalking: the best policy, by value iteration on the task's own table."""
    table, values = env.unwrapped.P, np.zeros((env.observation_space.n, env.action_space.n))
    for _ in range(300):
        best = values.max(axis=1)
        for state, action in np.ndindex(values.shape):
            ends = table[state][action]
            values[state, action] = sum(
                p * (gain + best[after] * (not over)) for p, after, gain, over in ends
            )
    return lambda state: int(values[state].argmax())


def play_cards(observation: tuple[int, int, int]) -> int:
    """Blackjack: the basic strategy for drawing."""
    total, dealer, soft = observation
    return int(total < (18 + (dealer in (1, 9, 10)) if soft else 12 + (dealer < 4) if 1 < dealer < 7 else 17))


# For each suite, the episodes to record of a task, and for each task a function that makes its controller.
SUITES: dict[str, tuple[int, dict[str, Callable[[gym.Env], Controller]]]] = {
    "held-out": (
        20,
        {
            "Acrobot-v1": lambda _: swing,
            "Reacher-v4": lambda _: reach,
            "gymnasium_robotics:FetchPickAndPlace-v4": lambda _: pick,
            "InvertedPendulum-v4": balancer,
            "InvertedDoublePendulum-v4": balancer,
            "Swimmer-v4": swimmer,
        },
    ),
    "set-aside": (
        30,
        {
            "LunarLander-v3": lander,
            "BipedalWalker-v3": walker,
            "gymnasium_robotics:PointMaze_UMaze-v3": thruster,
            "CliffWalkingSlippery-v1": planner,
            "Blackjack-v1": lambda _: play_cards,
        },
    ),
    "other-tasks": (
        50,
        {
            "Puck-v0": lambda _: push_puck,
            "MountainCarContinuous-v0": lambda _: rock,
            "FrozenLake8x8-v1": lambda _: follow_shore,
        },
    ),
    "lunar-lander": (50, {"LunarLanderContinuous-v3": lander}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--out", type=Path, help="by default, runs/SUITE")
    arguments, bench_options = parser.parse_known_args()
    out, (episodes, tasks) = arguments.out or Path("runs", arguments.suite), SUITES[arguments.suite]
    out.mkdir(parents=True, exist_ok=True)
    gym.register("Puck-v0", Puck, max_episode_steps=50)
    for env_id, make_controller in tasks.items():
        if not (path := out / f"{env_id.rpartition(':')[2]}.npz").exists():
            with gym.make(env_id) as env:
                collect(env, make_controller(env), episodes).save(path)
    suite = shutil.copy(Path(__file__).with_name(f"{arguments.suite}.toml"), out)  # beside its data
    sys.exit(pidm(["bench", suite, "--out", str(out), *bench_options]))


if __name__ == "__main__":
    main()
