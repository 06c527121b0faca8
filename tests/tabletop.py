"""A hand that carries a cube to a goal, with no physics, for the tests of points and angles."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pidm_agents import collect

NAMES = ["grip", *(f"{thing}_{axis}" for thing in ("tcp", "cube", "goal") for axis in "xyz")]
POINTS = ("1:4", "4:7", "7:10")


class Carry(gym.Env):
    """The observation's columns are `NAMES`. An action is a step of the hand, and the grip."""

    observation_space = spaces.Box(-np.inf, np.inf, (10,))
    action_space = spaces.Box(-1, 1, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        usual = [0, 0.0, 0.5, 0.4, 0.3, 0.8, 0.1, -0.3, 0.9, 0.3]
        self.state, self.steps = usual + self.np_random.uniform(-0.08, 0.08, 10) * (np.arange(10) > 0), 0
        return self.state.astype(np.float32), {}

    def step(self, action):
        hand, cube, goal = self.state[1:].reshape(3, 3)
        move, self.state[0], self.steps = 0.03 * action[:3], action[3] > 0, self.steps + 1
        cube += move * self.state[0] * (np.linalg.norm(hand - cube) < 0.03)
        hand += move
        done = bool(np.linalg.norm(cube - goal) < 0.01)
        return self.state.astype(np.float32), float(done), done, self.steps == 80, {"success": done}


def carrier(seen):
    hand, cube, goal = seen[1:].reshape(3, 3)
    near = np.linalg.norm(hand - cube) < 0.01
    gap = goal - cube if near else cube - hand
    return np.append(0.8 * gap / max(np.linalg.norm(gap), 0.06), 1 if near else -1).astype(np.float32)


def carried(episodes=2):
    return collect(Carry(), carrier, episodes, seed=0)


def write_log(demos, path):
    """A CSV file with a robot's own names for the columns."""
    lines = [",".join(["episode", *NAMES, *(f"action_{i}" for i in range(4))])]
    for number, episode in enumerate(demos):
        rows = np.hstack([episode.observations, np.vstack([episode.actions, np.full(4, np.nan)])])
        lines += [",".join(map(str, [number, *row])) for row in rows]
    path.write_text("\n".join(lines) + "\n")
    return path
