"""Finding an environment's built-in demonstrators, and recording any demonstrator."""

from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm.auto import tqdm

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.experts.trained import shipped_expert
from pidm_agents.hints import unknown
from pidm_agents.rollout import play
from pidm_agents.tasks import id_of, make_env, task_of
from pidm_envs.contracts import Expert


def make_expert(env: gym.Env | str, name: str = "expert") -> Expert:
    """One of the environment's built-in demonstrators. ``"expert"`` is its best."""
    if isinstance(env, str):
        with make_env(env) as made:
            return make_expert(made, name)
    factories = dict(getattr(env.unwrapped, "experts", {}))
    if "expert" not in factories and (trained := shipped_expert(env)) is not None:
        factories["expert"] = lambda: trained
    if not factories:
        raise ValueError(
            f"{id_of(env) or 'this environment'} has no built-in expert; "
            "pass your own function or policy, or use recorded demonstrations"
        )
    if name not in factories:
        raise ValueError(unknown("expert", name, factories))
    expert: Expert = factories[name]()
    return expert


def collect(
    env: gym.Env | str,
    expert: Any = "expert",
    episodes: int = 1,
    seed: int = 0,
    *,
    deterministic: bool | None = None,
    progress_bar: bool = False,
) -> Demonstrations:
    """Record `expert`: a built-in's name, an `Expert`, a function of one observation, or a policy.

    With one seed, a longer recording starts with the shorter one. Unless `deterministic` says
    otherwise, an `Expert` plays with its own randomness and a policy's ``predict`` without.
    """
    with ExitStack() as stack:
        if isinstance(env, str):
            env = stack.enter_context(make_env(env))
        source = f"simulated ({expert})" if isinstance(expert, str) else None
        if isinstance(expert, str):
            expert = make_expert(env, expert)
        if deterministic is None:
            deterministic = not isinstance(expert, Expert)
        played = play(expert, env, episodes, seed, "collect", deterministic=deterministic, record=True)
        recorded = [
            Episode(
                trees.stack(r.observations),
                np.array(r.actions),
                np.array(r.rewards),
                r.terminated,
                f"episode {i}",
            )
            for i, r in enumerate(tqdm(played, total=episodes, unit="episode", disable=not progress_bar))
        ]
        return Demonstrations(recorded, id_of(env), task_of(env), source)
