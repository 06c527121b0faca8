"""Stepping an environment, and keeping the recorded steps as episodes in an npz file."""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pidm_agents.core.rollout import for_env
from pidm_agents.data import native, trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.files import check_target
from pidm_agents.data.fitting import check_fits
from pidm_agents.data.load import load_demos
from pidm_agents.data.tasks import check_same_task, id_of, robot_of, task_of
from pidm_agents.data.wrappers import refuse_normalised


class Step(NamedTuple):
    """One recorded step."""

    observation: Any
    action: np.ndarray
    reward: float
    next_observation: Any
    terminated: bool
    idle: bool


class Tape:
    """Each unbroken run of recorded steps is a *take*, which is added to the file at `path` as an episode.

    Whatever would stop the first save is raised before anyone plays.
    """

    observation: Any  # the environment's latest
    rewards: list[float]  # of every step since the last `reset`, recorded or not
    done: bool

    def __init__(self, env: gym.Env, path: Path | None, source: str) -> None:
        refuse_normalised(env)
        self._env, self.path, self._source = env, path, source
        self._earlier = None if path is None else _read(env, path)
        self._file = path and path.resolve()  # through a link, and wherever the current folder then is
        self.earlier = len(self._earlier or ())  # episodes that the file held before
        self.takes: list[Episode] = []  # those that have ended
        self._current: list[Step] = []
        self._written = 0

    def reset(self, seed: int) -> None:
        """Start an episode of the environment."""
        self.end_take()
        self._first_take, self.rewards, self.done = len(self.takes), [], False
        self.observation = copy.deepcopy(self._env.reset(seed=seed)[0])

    def step(self, action: Any, record: bool = True, idle: bool = False) -> None:
        """Execute `action`. `idle` steps at the end of a take are dropped."""
        before, action = self.observation, np.array(action)
        after, reward, terminated, truncated, _ = self._env.step(for_env(self._env, action.copy()))
        self.observation, self.done = copy.deepcopy(after), bool(terminated or truncated)
        self.rewards.append(float(reward))
        if record:
            self._current.append(Step(before, action, float(reward), self.observation, terminated, idle))
        if self.done:
            self.end_take()

    def end_take(self) -> None:
        """End and save any take. If Ctrl-C cuts this short, calling it again finishes the job."""
        steps = self._current
        while steps and steps[-1].idle:
            steps.pop()
        if steps:
            seen, actions, rewards, *_ = zip(*steps, strict=True)
            last, name = steps[-1], f"episode {self.earlier + len(self.takes)}"
            observations = trees.stack([*seen, last.next_observation])
            take = Episode(observations, np.array(actions), np.array(rewards), bool(last.terminated), name)
            self.takes, self._current = [*self.takes, take], []
        if self._file and self._written != len(self.takes):
            new = self.demonstrations()
            if whole := self._earlier + new if self._earlier and new else self._earlier or new:
                whole.save(self._file)
            else:
                self._file.unlink(missing_ok=True)
            self._written = len(self.takes)

    def drop_take(self) -> bool:
        """Drop the take under way, and return whether there was one."""
        steps, self._current = self._current, []
        return any(not step.idle for step in steps)

    def discard(self) -> int:
        """Drop the takes since the last `reset`, from the file too, and return how many there were."""
        dropped = self.drop_take() + len(self.takes) - self._first_take
        del self.takes[self._first_take :]
        self.end_take()
        return dropped

    def demonstrations(self) -> Demonstrations | None:
        """The takes that have ended."""
        about = id_of(self._env), task_of(self._env), self._source
        return Demonstrations(self.takes, *about, robot=robot_of(self._env)) if self.takes else None


def _read(env: gym.Env, path: Path) -> Demonstrations | None:
    """The episodes at `path`, if any. It refuses a file to which those of `env` cannot be added."""
    if path.suffix.lower() != ".npz":
        raise ValueError(f"{path} is not the name of an npz file; record to one, then use `pidm convert`")
    if not check_target(path).exists():
        return None
    if not native.KIND.matches(path):
        raise ValueError(f"{path} was not written by pidm; record to a new file, or `pidm convert` it first")
    demos = load_demos(path)
    try:
        check_same_task(env, demos)
        check_fits(env, demos)
        demos + Demonstrations([Episode(trees.stack([env.observation_space.sample()]), name="this task")])
    except ValueError as error:
        raise ValueError(f"cannot add to {path}: {str(error).split(';')[0]}; record to a new file") from error
    return demos
