"""`to_sb3`: an agent as a Stable-Baselines3 model, to go on by reinforcement learning."""

import warnings
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from pidm_agents.base.messages import unknown
from pidm_agents.base.seeding import derive
from pidm_agents.core.evaluation import MEASURES
from pidm_agents.core.rollout import check_episodes
from pidm_agents.core.shadow import check_can_play
from pidm_agents.data.spaces import categories
from pidm_agents.data.tasks import Task, is_vector, make_env, opened
from pidm_agents.finetune.distil import Simulator, distil
from pidm_agents.finetune.students import PPOStudent, SACStudent, Student
from pidm_agents.io.observations import has_images

ALGORITHMS = {"ppo": PPO, "sac": SAC}
WARN_BELOW = 0.9  # of the agent's score, on a scale from random play


def to_sb3(
    agent: Any,
    algorithm: str | type = "ppo",
    env: Any = None,
    *,
    seed: int = 0,
    max_steps: int = 100_000,
    episodes: int = 20,
    measure: str = "task",
    **settings: Any,
) -> Any:
    """A `PPO` or `SAC` model that acts as `agent` does, and whose ``learn`` goes on from there.

    `algorithm` is the class or its name, and `settings` are its arguments. `env` is the agent's own by
    default; an id or a factory is faster. The model is taught in rounds, until it scores as the agent does
    in `episodes` episodes, by `evaluate`'s `measure`, or until a round passes `max_steps` of the environment.
    ``model.head_start`` has the scores, the steps, and the model's ``"share"`` of the agent's score on a
    scale from random. Below 0.9 there is a warning.
    """
    kind, student = _algorithm(algorithm)
    if not isinstance(getattr(agent, "task", None), Task):
        raise TypeError(f"to_sb3 takes an agent, as from load_agent(path), not a {type(agent).__name__}")
    if hasattr(agent, "check_learned"):
        agent.check_learned("to_sb3")
    env = getattr(agent, "env", None) if env is None else env
    if env is None:
        raise ValueError("this agent has no environment, and reinforcement learning needs one; pass env=")
    if is_vector(env) and not isinstance(env, DummyVecEnv):
        raise TypeError(
            f"env must be an environment, its id, a factory or a DummyVecEnv, not a {type(env).__name__}; "
            "the model scales its own inputs, and load(path, env=...) moves it to other processes"
        )
    if measure not in MEASURES:
        raise ValueError(unknown("measure", measure, MEASURES))
    if not max_steps >= 1:
        raise ValueError(f"max_steps must be 1 or more, not {max_steps!r}")
    if settings.get("use_sde") or "features_extractor_class" in (settings.get("policy_kwargs") or {}):
        raise ValueError(
            "to_sb3 sets the model's noise and inputs; leave out use_sde and a features extractor"
        )
    check_episodes(episodes)
    with opened(env) as made:
        task = Task.of(made)
        agent.task.check_scale(made)
    check_can_play(agent, task)
    _check_spaces(task, kind)

    vector = _vector(env, student.copies)
    defaults = {"device": "cpu", **student.settings(vector.num_envs)}
    network = defaults["policy_kwargs"] | (settings.get("policy_kwargs") or {})
    model = kind(
        student.policy,
        vector,
        seed=derive(seed, "to_sb3"),
        **defaults | settings | {"policy_kwargs": network},
    )
    simulator = Simulator(env.envs[0] if is_vector(env) else env, seed, measure, episodes)
    with torch.enable_grad():
        model.head_start = distil(agent, student(model, settings), simulator, max_steps)
    _warn_if_worse(model.head_start)
    return model


def _algorithm(algorithm: Any) -> tuple[Any, type[Student]]:
    if isinstance(algorithm, str) and algorithm.lower() not in ALGORITHMS:
        raise ValueError(unknown("algorithm", algorithm, ALGORITHMS))
    kind = ALGORITHMS[algorithm.lower()] if isinstance(algorithm, str) else algorithm
    if not (isinstance(kind, type) and issubclass(kind, PPO | SAC)):
        raise ValueError(f"algorithm must be the class PPO or SAC, or its name, not {algorithm!r}")
    return kind, PPOStudent if issubclass(kind, PPO) else SACStudent


def _check_spaces(task: Task, kind: type) -> None:
    """Refuse spaces that the algorithm cannot take."""
    observations, actions = task.observation_space, task.action_space
    for space in (observations, actions):
        if categories(space)[0].any():
            raise ValueError(f"Stable-Baselines3 counts from 0, and {space} does not; wrap the environment")
    if has_images(observations):
        raise ValueError("to_sb3 does not copy agents that see images; train one on the task's states")
    children = observations.spaces.values() if isinstance(observations, spaces.Dict) else ()
    if isinstance(observations, spaces.Tuple) or any(
        isinstance(c, spaces.Dict | spaces.Tuple) for c in children
    ):
        raise ValueError("Stable-Baselines3 takes no Tuple or nested observations; use FlattenObservation")
    if issubclass(kind, SAC) and not isinstance(actions, spaces.Box):
        raise ValueError(f"SAC needs continuous actions, and these are {actions}; use PPO")
    if isinstance(actions, spaces.Box) and not np.isfinite([actions.low, actions.high]).all():
        raise ValueError(f"Stable-Baselines3 needs finite bounds on actions, and these are {actions}")


def _vector(env: Any, copies: int) -> DummyVecEnv:
    """The vector environment that the model learns on. It stays open as long as the model lives."""
    if isinstance(env, DummyVecEnv):
        return env
    made = [
        env if isinstance(env, gym.Env) else make_env(env) if isinstance(env, str) else env()
        for _ in range(copies)
    ]
    distinct = {id(one.unwrapped): one for one in made}.values()
    return DummyVecEnv([partial(Monitor, one) for one in distinct])


def _warn_if_worse(start: dict[str, float]) -> None:
    scores = "it scores {score:.4g}, the agent {agent:.4g} and random play {random:.4g}".format(**start)
    if np.isnan(start["share"]):
        warnings.warn(f"the agent does no better than random play: {scores}", stacklevel=3)
    elif start["share"] < WARN_BELOW:
        warnings.warn(
            f"the model starts at {start['share']:.0%} of the agent's score ({scores}). It sees one "
            "observation, so it falls short if the agent has a memory; otherwise more max_steps or a wider "
            "net_arch in policy_kwargs may help",
            stacklevel=3,
        )
