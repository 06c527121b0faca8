"""Further measurements of a trained agent, which a suite asks for by name. Each gives plain values."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from pidm_agents.analysis.latching import measure_latching
from pidm_agents.analysis.predictor_error import held_out_error
from pidm_agents.base.gif import gif
from pidm_agents.core.evaluation import MEASURES, Evaluation
from pidm_agents.core.rollout import play, takes_batches
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.images import is_image
from pidm_agents.data.tasks import Task, attribute_of

CURVE_POINTS = 100  # at most
HELD_OUT = 5  # episodes that the predictor's error is measured on
LATCHING_EPISODES = 10  # episodes that action error and latching are measured on
FILM_FRAMES = 200  # at most
FILM_RATE = 10  # frames a second


@dataclass(frozen=True)
class ProbeInput:
    """A trained policy, with its final evaluation and its trial's environment and data."""

    policy: Any
    make_env: Callable[[], gym.Env]
    evaluation: Evaluation
    seed: int
    demos: Demonstrations | None
    held_out: Demonstrations | None


def reward_curve(given: ProbeInput) -> dict[str, Any]:
    """The mean reward over the steps of an episode."""
    return _binned(given.evaluation.mean_rewards)


def predictor_error(given: ProbeInput) -> float | None:
    """The nearest-state predictor's error on episodes outside the subset, if there are enough."""
    if given.demos is None or given.held_out is None:
        return None
    with given.make_env() as env:
        match_on = Task.of(env).match_on
    return held_out_error(given.demos, given.held_out, match_on)


def latching(given: ProbeInput) -> dict[str, Any] | None:
    """Action error over time and latching, on the agent's own episodes."""
    if not takes_batches(given.policy):
        return None
    found = measure_latching(given.policy, given.make_env, LATCHING_EPISODES, given.seed)
    return {"episodes": LATCHING_EPISODES, "error": _binned(found.error), "latching": found.latching}


def milestones(given: ProbeInput) -> dict[str, Any] | None:
    """The share of the rollouts that reached each of the environment's milestones."""
    with given.make_env() as env:
        names = attribute_of(env, "milestones")
    if not names:
        return None
    counts = np.round(given.evaluation.scores * len(names))
    return {"names": list(names), "reached": [float((counts > i).mean()) for i in range(len(names))]}


def film(given: ProbeInput) -> dict[str, Any] | None:
    """For seed 0, a GIF of the image observations in the first evaluation episode."""
    with given.make_env() as env:
        space = env.observation_space
        if given.seed or not (
            is_image(space) and space.dtype == np.uint8 and (space.shape or ())[2:] == (3,)
        ):
            return None
        (rollout,) = play(given.policy, env, 1, given.seed, "evaluate", record=True)
        rate = env.metadata.get("render_fps") or FILM_RATE
    every = -(-len(rollout.observations) // FILM_FRAMES)
    content = gif([Image.fromarray(frame) for frame in rollout.observations[::every]], FILM_RATE)
    score = MEASURES["task"](rollout)
    return {"gif": base64.b64encode(content).decode(), "speed": every * FILM_RATE / rate, "score": score}


def _binned(values: np.ndarray) -> dict[str, Any]:
    """The means of runs of `every` steps. `steps` is the number of values."""
    every = -(-len(values) // CURVE_POINTS)
    means = [float(values[start : start + every].mean()) for start in range(0, len(values), every)]
    return {"every": every, "steps": len(values), "means": means}


PROBES: dict[str, Callable[[ProbeInput], Any]] = {
    "reward-curve": reward_curve,
    "predictor-error": predictor_error,
    "latching": latching,
    "milestones": milestones,
    "film": film,
}
