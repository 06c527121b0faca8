"""A policy drives, someone takes over, and each takeover becomes a short demonstration."""

import copy
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pidm_agents.base.seeding import derive
from pidm_agents.core.rollout import check_episodes, check_length, for_env
from pidm_agents.core.shadow import Shadow, check_can_play
from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.files import StrPath
from pidm_agents.data.spaces import categories, check_ids, to_rows
from pidm_agents.data.tasks import Task, id_of, opened, task_of
from pidm_agents.io.ranges import ImpossibleReading
from pidm_agents.recording.file import RecordingFile


def collect_corrections(
    env: gym.Env | str,
    policy: Any,
    corrector: Callable[[Any, Any], Any],
    episodes: int = 1,
    seed: int = 0,
    *,
    max_steps: int | None = None,
    path: StrPath | None = None,
) -> Demonstrations | None:
    """Let `policy` play, and return the takeovers of `corrector`, one an episode, or `None` if it made none.

    ``corrector(observation, proposed_action)`` returns its own action, or `None` to let the policy drive.
    If it has a ``reset()``, that is called before each episode. Play stops early at `max_steps` corrected
    steps. With a `path`, each takeover is added to that npz as it ends, and on Ctrl-C or an error too.
    """
    check_episodes(episodes)
    if not callable(corrector):
        raise TypeError("a corrector is a function of the observation and the policy's action")
    if max_steps is not None and not max_steps >= 1:
        raise ValueError(f"max_steps must be 1 or more, not {max_steps!r}")
    file, corrected = None if path is None else Path(path).expanduser(), 0
    with opened(env) as made, closing(Takeovers(made, policy, seed, file, "corrections")) as drive:
        for episode in range(episodes):
            drive.begin(episode)
            getattr(corrector, "reset", lambda: None)()
            while not drive.done and corrected != max_steps:
                action = corrector(*copy.deepcopy((drive.observation, drive.proposal)))
                if action is not None:
                    action, corrected = _checked(made.action_space, action), corrected + 1
                drive.step(action)
            if corrected == max_steps:
                break
    return drive.corrections()


def _checked(space: gym.Space, action: Any) -> np.ndarray:
    what = "the corrector's actions"
    check_ids(to_rows(space, np.asarray(action)[None], what), *categories(space), what)
    return np.array(action, space.dtype).reshape(space.shape or ())


class Step(NamedTuple):
    """One step of a takeover."""

    observation: Any
    action: np.ndarray
    reward: float
    next_observation: Any
    terminated: bool
    idle: bool


class Takeovers:
    """Episodes in which `policy` acts unless it is given an action. Its own actions are never kept.

    The policy sees every step, and is told what was executed, so it can resume after a takeover. Where it
    refuses an observation as impossible, its last proposal stands, and only a takeover can go on.
    """

    observation: Any
    proposal: Any  # the policy's action for it
    done: bool

    def __init__(self, env: gym.Env, policy: Any, seed: int, path: Path | None, source: str) -> None:
        if not (hasattr(policy, "predict") or callable(policy)):
            raise TypeError(
                f"a policy is a function or an agent, as from load_agent(), not a {type(policy).__name__}"
            )
        check_can_play(policy, Task.of(env))
        if isinstance(learned := getattr(policy, "task", None), Task):
            learned.check_scale(env)
        self._env, self._policy, self._source = env, policy, source
        self._file = None if path is None else RecordingFile(env, path)
        self.earlier = 0 if self._file is None else self._file.earlier
        self._seed = derive(seed, "correct", self.earlier)  # so that a later recording has other starts
        self._takeovers: list[Episode] = []
        self._current: list[Step] = []  # the takeover under way
        self._written = 0

    def __len__(self) -> int:
        """The number of takeovers that have ended."""
        return len(self._takeovers)

    def begin(self, episode: int) -> None:
        """Start the episode of this number."""
        self.hand_back()
        self._shadow, self._first, self.steps, self.done = Shadow(self._policy), len(self), 0, False
        self._observe(self._env.reset(seed=derive(self._seed, "episode", episode))[0])

    def _observe(self, observation: Any) -> None:
        self.observation = copy.deepcopy(observation)
        try:
            self.proposal = None if self.done else self._shadow.propose(observation)
            self._refused = False
        except ImpossibleReading:
            if not self.steps:
                raise
            self._refused = True

    def step(self, action: Any = None, idle: bool = False) -> None:
        """Execute `action`, or else the policy's. `idle` steps at the end of a takeover are dropped."""
        if action is None:
            self.hand_back()
            if self._refused:
                self.done = True
                return
        executed = np.array(self.proposal if action is None else action)
        next_observation, reward, terminated, truncated, _ = self._env.step(
            for_env(self._env, executed.copy())
        )
        if action is not None:
            after = copy.deepcopy(next_observation)
            self._current.append(Step(self.observation, executed, float(reward), after, terminated, idle))
            self._shadow.executed(executed)
        self.steps, self.done = self.steps + 1, bool(terminated or truncated)
        check_length(self.steps)
        if self.done:
            self.hand_back()
        self._observe(next_observation)

    def hand_back(self) -> None:
        """End and save any takeover. If Ctrl-C cuts this short, calling it again finishes the job."""
        steps = self._current
        while steps and steps[-1].idle:
            steps.pop()
        if steps:
            seen, actions, rewards, next_observations, *_ = zip(*steps, strict=True)
            name = f"episode {self.earlier + len(self)}"
            observations = trees.stack([*seen, next_observations[-1]])
            takeover = Episode(observations, np.array(actions), np.array(rewards), steps[-1].terminated, name)
            self._takeovers, self._current = [*self._takeovers, takeover], []
        if self._file is not None and self._written != len(self):
            self._file.write(self.corrections())
            self._written = len(self)

    close = hand_back

    def discard(self) -> int:
        """Drop this episode's takeovers, from the file too, and return how many there were."""
        dropped = len(self) - self._first + any(not step.idle for step in self._current)
        self._takeovers, self._current = self._takeovers[: self._first], []
        self.hand_back()
        return dropped

    def corrections(self) -> Demonstrations | None:
        """The takeovers that have ended."""
        about = id_of(self._env), task_of(self._env), self._source
        return Demonstrations(self._takeovers, *about) if self._takeovers else None
