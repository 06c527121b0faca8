"""Small environments and agents that several test files, and worker processes, import."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image


class Cursor(gym.Env):
    """Move a point to the origin. With `momentum`, the action is a force."""

    def __init__(self, momentum=False, reward_scale=1.0):
        self.momentum, self.reward_scale, self.steps_taken = momentum, reward_scale, 0
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4 if momentum else 2,))
        self.action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.append(self.np_random.uniform(-1, 1, 2), [0, 0])
        return self.observe(), {}

    def step(self, action):
        self.steps_taken += 1
        self.state[2:] = 0.8 * self.state[2:] + 0.3 * action if self.momentum else action
        self.state[:2] += 0.1 * self.state[2:]
        return self.observe(), -self.reward_scale * float(np.linalg.norm(self.state[:2])), False, False, {}

    def observe(self):
        return self.state[: self.observation_space.shape[0]].astype(np.float32)


def to_origin(observation):
    damping = observation[2:] if len(observation) > 2 else 0
    return np.clip(-3 * observation[:2] - damping, -1, 1)


class Cue(gym.Env):
    """Only the first observation shows which action is rewarded, from the second step on."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2, start=3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(3, 5))
        return np.array([2 * self.answer - 7], np.float32), {"privileged": self.answer}

    def step(self, action):
        return (
            np.zeros(1, np.float32),
            float(action == self.answer),
            False,
            False,
            {"privileged": self.answer},
        )


class Oracle:
    def reset(self, rng):
        pass

    def act(self, observation, info, deterministic=False):
        return info["privileged"]


class Echo(gym.Env):
    """Any spaces, with random observations. It refuses an action that is not in its space."""

    def __init__(self, seen, taken):
        self.observation_space, self.action_space = seen, taken

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.left = 6
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.left -= 1
        return self.observation_space.sample(), 1.0, False, not self.left, {}


class Pan(gym.Env):
    """A camera slides along a wall, in a wind, and must stop at a mark. `show` reshapes its frames."""

    WALL = np.random.default_rng(0).integers(256, size=(4, 40, 3), dtype=np.uint8)
    WALL = np.asarray(Image.fromarray(WALL).resize((320, 32), Image.Resampling.BICUBIC))
    milestones = ("set off", "stop at the mark")
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, wind=0.0, show=lambda frame: frame):
        self.wind, self.show, sample = wind, show, show(self.WALL[:, :32])
        self.observation_space = gym.spaces.Box(
            0, 255 if sample.dtype == np.uint8 else 1, sample.shape, sample.dtype
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(20, 24), 0
        return self.observe()

    def step(self, action):
        self.x, self.steps = np.clip(self.x + 3 * action[0] + self.wind, 0, 280), self.steps + 1
        observation, info = self.observe()
        return observation, 0.0, False, self.steps == 150, info

    def observe(self):
        score = ((self.x > 60) + int(abs(self.x - 180) < 6)) / 2
        return self.show(self.WALL[:, round(self.x) :][:, :32].copy()), {"privileged": self.x, "score": score}


class Panner:
    def reset(self, rng):
        self.clock = rng.uniform(0, 6)

    def act(self, observation, info, deterministic=False):
        self.clock += 0.2
        return np.clip([(180 - info["privileged"]) / 10], -1, 0.65 + 0.3 * np.sin(self.clock)).astype(
            np.float32
        )


class Drifter:
    """Holds one action, from the global generator and its data. `mischief` makes it misbehave."""

    def __init__(self, env, demos, seed=0, mischief=None, pause=0.0, log=None):
        self.action = np.tanh(demos.actions[0][0] + np.random.normal(size=2))  # noqa: NPY002
        self.mischief, self.pause, self.log = mischief if seed == 1 else None, pause, log

    def learn(self):
        print("an agent may print")
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(f"{os.getpid()}\n")
        time.sleep(self.pause)
        if self.mischief == "raise":
            raise RuntimeError("<b>no luck</b>")
        if self.mischief == "die":
            os._exit(7)
        return self

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return np.broadcast_to(self.action, (*np.shape(observation)[:-1], 2)), None


gym.register("Cursor-v0", "toys:Cursor", max_episode_steps=25)
gym.register("Pan-v0", "toys:Pan")
gym.register("Cue-v0", "toys:Cue", max_episode_steps=12)
