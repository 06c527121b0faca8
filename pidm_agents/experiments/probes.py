"""Further measurements of a trained agent, which a suite asks for by name. Each gives plain values."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from pidm_agents.analysis.latching import follow_along
from pidm_agents.analysis.predictor_error import held_out_error
from pidm_agents.base.gif import gif
from pidm_agents.core.evaluation import MEASURES, Evaluation
from pidm_agents.core.rollout import play, takes_batches
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.images import is_image
from pidm_agents.data.tasks import Task, attribute_of

POINTS = 100  # at most, in a stored curve
HELD_OUT = 5  # episodes that the predictor's error is measured on
FOLLOWED = 10  # episodes that action error and latching are measured on
FILM_FRAMES, FILM_RATE = 200, 10  # at most, and a second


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


def milestones(subject: Subject) -> dict[str, Any] | None:
    """The share of the rollouts that reached each of the environment's milestones."""
    with subject.make_env() as env:
        names = attribute_of(env, "milestones")
    if not names:
        return None
    counts = np.round(subject.evaluation.scores * len(names))
    return {"names": list(names), "reached": [float((counts > i).mean()) for i in range(len(names))]}


def film(subject: Subject) -> dict[str, Any] | None:
    """For seed 0, a GIF of the image observations in the first evaluation episode."""
    with subject.make_env() as env:
        space = env.observation_space
        if subject.seed or not (
            is_image(space) and space.dtype == np.uint8 and (space.shape or ())[2:] == (3,)
        ):
            return None
        (rollout,) = play(subject.policy, env, 1, subject.seed, "evaluate", record=True)
        rate = env.metadata.get("render_fps") or FILM_RATE
    every = -(-len(rollout.observations) // FILM_FRAMES)
    content = gif([Image.fromarray(frame) for frame in rollout.observations[::every]], FILM_RATE)
    score = MEASURES["task"](rollout)
    return {"gif": base64.b64encode(content).decode(), "speed": every * FILM_RATE / rate, "score": score}


def _binned(values: np.ndarray) -> dict[str, Any]:
    """The means of runs of `every` steps. `steps` is the number of values."""
    every = -(-len(values) // POINTS)
    means = [float(values[start : start + every].mean()) for start in range(0, len(values), every)]
    return {"every": every, "steps": len(values), "means": means}


PROBES: dict[str, Callable[[Subject], Any]] = {
    "reward-curve": reward_curve,
    "predictor-error": predictor_error,
    "latching": latching,
    "milestones": milestones,
    "film": film,
}
