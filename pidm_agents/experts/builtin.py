"""Finding an environment's built-in demonstrators, and recording any demonstrator."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm.auto import tqdm

from pidm_agents.base.messages import unknown
from pidm_agents.core.rollout import Rollout, check_episodes, no_success_reported, play
from pidm_agents.core.shadow import Shadow
from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.tasks import id_of, opened, opened_copies, robot_of, task_of
from pidm_agents.data.wrappers import refuse_normalised
from pidm_agents.experts.trained import shipped_expert
from pidm_envs.contracts import Expert

MAX_FAILURES = 50  # in a row, where only successes are kept


def make_expert(env: gym.Env | str, name: str = "expert") -> Expert:
    """One of the environment's built-in demonstrators. ``"expert"`` is its best."""
    if not isinstance(env, gym.Env):
        with opened_copies(env, 1) as (first, *_):
            return make_expert(first, name)
    factories = dict(getattr(env.unwrapped, "experts", {}))
    if "expert" not in factories and (trained := shipped_expert(env)) is not None:
        factories["expert"] = lambda: trained
    if name not in factories:
        refuse_pickles(str(name))
    if not factories:
        raise ValueError(
            f"{id_of(env) or 'this environment'} has no built-in expert; "
            "pass your own function or policy, or use recorded demonstrations"
        )
    if name not in factories:
        raise ValueError(unknown("expert", name, factories))
    expert: Expert = factories[name]()
    return expert


def refuse_pickles(path: str) -> None:
    """Refuse a model that Stable-Baselines3 saved, and say how to load it in Python."""
    for file in (path, f"{path}.zip"):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            if {"data", "policy.pth"} <= set(archive.namelist()):
                raise ValueError(
                    f"{file} is a Stable-Baselines3 model. It holds pickles, which can run any code, so pidm "
                    "does not open it. If you trust it, load it in Python with its own algorithm, as in "
                    f"pidm_agents.collect(env, stable_baselines3.PPO.load({file!r}), 10).save('demos.npz')"
                )


def as_expert(env: gym.Env, expert: Any) -> Expert:
    """A built-in's name, a function of one observation or a policy with ``predict``, as an `Expert`."""
    if isinstance(expert, str):
        return make_expert(env, expert)
    if not (isinstance(expert, Expert) or callable(expert) or hasattr(expert, "predict")):
        raise TypeError(
            f"an expert is a name, an Expert, a function or a policy with predict(), not {expert!r:.60}"
        )
    return expert if isinstance(expert, Expert) else _Unprivileged(expert)


class _Unprivileged:
    """A function or a policy that gives its best action for the observation alone."""

    def __init__(self, policy: Any) -> None:
        self.policy, self._shadow = policy, Shadow(policy)

    def reset(self, rng: np.random.Generator) -> None:
        self._shadow = Shadow(self.policy)

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> Any:
        return self._shadow.propose(observation)


def collect(
    env: gym.Env | str,
    expert: Any = "expert",
    episodes: int = 1,
    seed: int = 0,
    *,
    deterministic: bool | None = None,
    successes_only: bool = False,
    progress_bar: bool = False,
) -> Demonstrations:
    """Record `expert`: a built-in's name, an `Expert`, a function of one observation, or a policy.

    With one seed, a longer recording starts with the shorter one. Unless `deterministic` says
    otherwise, an `Expert` plays with its own randomness and a policy's ``predict`` without.

    With `successes_only`, it plays on until `episodes` have succeeded, by ``info["success"]`` or
    ``info["is_success"]``, and drops the others. Fifty failures in a row are an error.

    A Stable-Baselines3 model may be given with its `VecNormalize` as `env`. It then sees normalised
    observations, and the recording holds the environment's own.
    """
    with opened(env) as made:
        if (
            hasattr(type(made), "normalize_obs")
            and hasattr(expert, "predict")
            and not hasattr(expert, "task")
        ):
            made, expert = _below_vec_normalize(made, expert)
        refuse_normalised(made)
        source = f"simulated ({expert})" if isinstance(expert, str) else None
        if isinstance(expert, str):
            expert = make_expert(made, expert)
        if deterministic is None:
            deterministic = not isinstance(expert, Expert)
        check_episodes(episodes)
        tries = episodes * MAX_FAILURES if successes_only else episodes
        played = play(expert, made, tries, seed, "collect", deterministic=deterministic, record=True)
        if successes_only:
            played = islice(_successes(played), episodes)
        progress = tqdm(played, total=episodes, unit="episode", disable=not progress_bar)
        recorded = [_as_episode(rollout, f"episode {i}") for i, rollout in enumerate(progress)]
        return Demonstrations(recorded, id_of(made), task_of(made), source, robot=robot_of(made))


def _as_episode(rollout: Rollout, name: str) -> Episode:
    if rollout.stop_reason:
        raise ValueError(f"the demonstrator did not finish {name}: {rollout.stop_reason}")
    observations, actions = trees.stack(rollout.observations), np.array(rollout.actions)
    return Episode(observations, actions, np.array(rollout.rewards), rollout.terminated, name)


def _below_vec_normalize(vector: Any, model: Any) -> tuple[gym.Env, Any]:
    """The first environment in a `VecNormalize`, and `model` as a policy for its raw observations."""
    if not isinstance(copies := vars(vector.venv).get("envs"), list):
        raise ValueError("to record a model, put its VecNormalize directly around a DummyVecEnv")

    def predict(observation: Any, **arguments: Any) -> Any:
        return model.predict(vector.normalize_obs(observation), **arguments)

    return copies[0], SimpleNamespace(predict=predict)


def _successes(played: Iterator[Rollout]) -> Iterator[Rollout]:
    failures, reported = 0, False
    for rollout in played:
        succeeded = rollout.success and not rollout.stop_reason
        failures = 0 if succeeded else failures + 1
        reported |= rollout.success is not None
        if succeeded:
            yield rollout
        elif failures == MAX_FAILURES and not reported:
            raise no_success_reported("keeping only successes")
        elif failures == MAX_FAILURES:
            raise ValueError(
                f"the demonstrator failed {MAX_FAILURES} episodes in a row; "
                "use a better one, or keep its failures too"
            )
