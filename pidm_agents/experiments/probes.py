"""Further measurements of a trained agent, which a suite asks for by name. Each gives plain values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents.analysis.latching import follow_along
from pidm_agents.analysis.predictor_error import held_out_error
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.evaluation import Evaluation
from pidm_agents.rollout import takes_batches
from pidm_agents.tasks import Task

POINTS = 100  # at most, in a stored curve
HELD_OUT = 5  # episodes that the predictor's error is measured on
FOLLOWED = 10  # episodes that action error and latching are measured on


@dataclass(frozen=True)
class Subject:
    policy: Any
    make_env: Callable[[], gym.Env]
    evaluation: Evaluation
    seed: int
    demos: Demonstrations | None
    held_out: Demonstrations | None


def reward_curve(subject: Subject) -> dict[str, Any]:
    """The mean reward over the steps of an episode."""
    return _binned(subject.evaluation.mean_rewards)


def predictor_error(subject: Subject) -> float | None:
    """The nearest-state predictor's error on episodes outside the subset, if there are enough."""
    if subject.demos is None or subject.held_out is None:
        return None
    with subject.make_env() as env:
        return held_out_error(subject.demos, subject.held_out, Task.of(env).match_on)


def latching(subject: Subject) -> dict[str, Any] | None:
    """Action error over time and latching, on the agent's own episodes."""
    if not takes_batches(subject.policy):
        return None
    found = follow_along(subject.policy, subject.make_env, FOLLOWED, subject.seed)
    return {"episodes": FOLLOWED, "error": _binned(found.error), "latching": found.latching}


def _binned(values: np.ndarray) -> dict[str, Any]:
    """The means of runs of `every` steps. `steps` is the number of values."""
    every = -(-len(values) // POINTS)
    means = [float(values[start : start + every].mean()) for start in range(0, len(values), every)]
    return {"every": every, "steps": len(values), "means": means}


PROBES: dict[str, Callable[[Subject], Any]] = {
    "reward-curve": reward_curve,
    "predictor-error": predictor_error,
    "latching": latching,
}
