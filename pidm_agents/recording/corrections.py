"""A policy drives, someone takes over, and each takeover becomes a short demonstration."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents.base.seeding import derive
from pidm_agents.core.rollout import check_episodes, check_length
from pidm_agents.core.shadow import Shadow, check_can_play
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.files import StrPath
from pidm_agents.data.spaces import categories, check_ids, to_rows
from pidm_agents.data.tasks import Task, opened
from pidm_agents.io.ranges import ImpossibleReading
from pidm_agents.recording.tape import Tape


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
    with opened(env) as made:
        drive = Takeovers(made, policy, seed, file, "corrections")
        try:
            for episode in range(episodes):
                drive.begin(episode)
                getattr(corrector, "reset", lambda: None)()
                while not drive.tape.done and corrected != max_steps:
                    action = corrector(*copy.deepcopy((drive.tape.observation, drive.proposal)))
                    if action is not None:
                        action, corrected = _checked(made.action_space, action), corrected + 1
                    drive.step(action)
                if corrected == max_steps:
                    break
        finally:
            drive.tape.end_take()
    return drive.tape.demonstrations()


def _checked(space: gym.Space, action: Any) -> np.ndarray:
    what = "the corrector's actions"
    check_ids(to_rows(space, np.asarray(action)[None], what), *categories(space), what)
    return np.array(action, space.dtype).reshape(space.shape or ())


class Takeovers:
    """Episodes in which `policy` acts unless it is given an action. Only the given actions go on `tape`.

    The policy sees every step, and is told what was executed, so it can resume after a takeover. Where it
    refuses an observation as impossible, its last proposal stands, and only a takeover can go on.
    """

    def __init__(self, env: gym.Env, policy: Any, seed: int, path: Path | None, source: str) -> None:
        if not (hasattr(policy, "predict") or callable(policy)):
            raise TypeError(
                f"a policy is a function or an agent, as from load_agent(), not a {type(policy).__name__}"
            )
        check_can_play(policy, Task.of(env))
        if isinstance(learned := getattr(policy, "task", None), Task):
            learned.check_scale(env)
        self._policy, self.tape = policy, Tape(env, path, source)
        self._seed = derive(seed, "correct", self.tape.earlier)  # so that a later recording has other starts

    def begin(self, episode: int) -> None:
        """Start the episode of this number."""
        self.tape.reset(derive(self._seed, "episode", episode))
        self._shadow, self._refused = Shadow(self._policy), False
        self.proposal = self._shadow.propose(copy.deepcopy(self.tape.observation))

    def step(self, action: Any = None, idle: bool = False) -> None:
        """Execute `action`, or else the policy's `proposal`. See `Tape.step` for `idle`."""
        if action is not None:
            self.tape.step(action, idle=idle)
            self._shadow.executed(action)
        else:
            self.tape.end_take()
            if self._refused:
                self.tape.done = True
                return
            self.tape.step(self.proposal, record=False)
        check_length(len(self.tape.rewards))
        if not self.tape.done:
            try:
                self.proposal = self._shadow.propose(copy.deepcopy(self.tape.observation))
                self._refused = False
            except ImpossibleReading:
                self._refused = True
