"""Scoring a policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from pidm_agents.hints import unknown
from pidm_agents.intervals import mean_interval
from pidm_agents.rollout import Rollout, play
from pidm_agents.tasks import Task, make_env

MEASURES: dict[str, Callable[[Rollout], float]] = {
    "task": lambda rollout: sum(rollout.rewards) if rollout.score is None else rollout.score,
    "return": lambda rollout: sum(rollout.rewards),
    "best_reward": lambda rollout: max(rollout.rewards),
}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry an episode. `scores` hold the task's own measure where it has one, else the returns."""

    returns: np.ndarray
    scores: np.ndarray
    lengths: np.ndarray

    @property
    def mean(self) -> float:
        """The mean score."""
        return float(self.scores.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% bootstrap interval for the mean score."""
        return mean_interval(self.scores)

    def to_json(self) -> dict[str, Any]:
        """Plain numbers and lists. A single episode has no interval."""
        return {
            "episodes": len(self.scores),
            "mean": self.mean,
            "interval": list(self.interval) if len(self.scores) > 1 else None,
            **{key: getattr(self, key).tolist() for key in ("scores", "returns", "lengths")},
        }

    def __repr__(self) -> str:
        if len(self.scores) == 1:
            return f"score {self.mean:.3f} in 1 episode"
        low, high = self.interval
        return f"score {self.mean:.3f} (95% interval {low:.3f} to {high:.3f}, {len(self.scores)} episodes)"


def evaluate(
    policy: Any,
    env: Any,
    episodes: int = 50,
    seed: int = 0,
    *,
    deterministic: bool = True,
    measure: str = "task",
    progress_bar: bool = False,
) -> Evaluation:
    """Score `policy`: an agent or anything else with ``predict``, an `Expert`, or a function.

    Episode i has the same start for every policy. `env` is an environment or a vector of them. An id
    or a function that makes one is faster, as up to 50 copies then share each ``predict`` call.
    `measure` is ``"task"`` (``info["score"]``, else the return), ``"return"`` or ``"best_reward"``.
    """
    if measure not in MEASURES:
        raise ValueError(unknown("measure", measure, MEASURES))
    if isinstance(trained_on := getattr(policy, "task", None), Task):
        _check_fits(trained_on, env)
    played = play(policy, env, episodes, seed, "evaluate", deterministic=deterministic)
    rows = [
        (sum(rollout.rewards), MEASURES[measure](rollout), len(rollout.rewards))
        for rollout in tqdm(played, total=episodes, unit="episode", disable=not progress_bar)
    ]
    return Evaluation(*map(np.array, zip(*rows, strict=True)))


def _check_fits(trained_on: Task, env: Any) -> None:
    if isinstance(env, str) or callable(env):
        with make_env(env) if isinstance(env, str) else env() as made:
            return _check_fits(trained_on, made)
    if difference := Task.of(env).differs_from(trained_on.name, trained_on.env_id):
        raise ValueError(f"this agent learned {difference}; evaluate it there, or train one for this task")
    return None
