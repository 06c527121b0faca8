"""Playing episodes: one at a time, on copies of an environment in lockstep, or on a vector environment.

Episode i starts from a seed that depends only on the run's seed, its purpose and i, so every policy
meets the same starts. A policy sees observations alone; only an `Expert` is also given ``info``.
"""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents.base.seeding import derive
from pidm_agents.data import trees
from pidm_agents.data.tasks import is_vector, opened_copies
from pidm_envs.contracts import SCORE, SUCCESS_KEYS, Expert

MAX_COPIES = 50  # of an environment, in lockstep
LONG_EPISODE = 20_000  # steps
MAX_STEPS = 1_000_000  # in one episode: an environment that gets this far has no time limit


@dataclass
class Rollout:
    """One played episode. Observations and infos (T + 1), actions and frames are kept on request."""

    rewards: list[float] = field(default_factory=list)
    observations: list[Any] = field(default_factory=list)
    infos: list[dict[str, Any]] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    frames: list[Any] = field(default_factory=list)
    score: float | None = None  # the environment's own, if it gives one
    terminated: bool = False
    done: bool = False
    success: bool | None = None  # after any step, if the environment reports it

    def add(self, reward: Any, terminated: Any, truncated: Any, score: Any) -> None:
        """Note the outcome of a step."""
        self.rewards.append(float(reward))
        self.score = None if score is None else float(score)
        self.terminated, self.done = bool(terminated), bool(terminated or truncated)
        check_length(len(self.rewards))

    def note_success(self, info: Mapping[str, Any]) -> None:
        """Read a step's ``info``. A success stands for the rest of the episode."""
        for key in SUCCESS_KEYS:
            if (flag := info.get(key)) is not None:
                self.success = bool(self.success or flag)


def no_success_reported(wanted_by: str) -> ValueError:
    """The error for an option that needs what the environment does not report."""
    keys = " or ".join(f'info["{key}"]' for key in SUCCESS_KEYS)
    return ValueError(f"{wanted_by} needs {keys}, and this environment's steps reported neither")


def for_env(env: gym.Env, action: Any) -> Any:
    """`action` as `env` takes it: some index a table with a `Discrete` one, which an array cannot do."""
    return np.asarray(action).item() if isinstance(env.action_space, gym.spaces.Discrete) else action


def check_length(steps: int) -> None:
    """Refuse to go on with an episode that has no end."""
    if steps == LONG_EPISODE:
        warnings.warn(
            f"an episode has run for {steps:,} steps; does its environment have a time limit?", stacklevel=2
        )
    if steps >= MAX_STEPS:
        raise ValueError(f"an episode ran for {MAX_STEPS} steps; make it with max_episode_steps")


def check_episodes(episodes: Any) -> None:
    """Refuse anything but a number of episodes."""
    if isinstance(episodes, bool) or not isinstance(episodes, int | np.integer) or episodes < 1:
        raise ValueError(f"episodes must be a whole number, 1 or more, not {episodes!r}")


def takes_batches(policy: Any) -> bool:
    """Whether `policy` acts through ``predict``, and so for many episodes at once."""
    return not isinstance(policy, Expert) and hasattr(policy, "predict")


def play(
    policy: Any,
    env: Any,
    episodes: int,
    seed: int,
    purpose: str,
    *,
    deterministic: bool = True,
    record: bool = False,
    draw: Callable[[gym.Env], Any] | None = None,
) -> Iterator[Rollout]:
    """Play `episodes` episodes and yield them in order.

    `policy` is an `Expert`, anything with ``predict``, or a function of one observation. `env` is an
    environment or a vector of them; or an id or a factory, whose copies share each ``predict`` call.
    """
    check_episodes(episodes)
    batched = takes_batches(policy)
    if not (batched or isinstance(policy, Expert) or callable(policy)):
        raise TypeError(
            f"a policy is an Expert, a function, or an object with predict(), not a {type(policy).__name__}"
        )

    def waves(size: int) -> Iterator[list[int]]:
        for first in range(0, episodes, size):
            yield [derive(seed, purpose, i) for i in range(first, min(first + size, episodes))]

    if is_vector(env):
        if not batched or record or draw:
            raise ValueError("a vector environment only scores policies with predict(); pass a single one")
        for wave in waves(env.num_envs):
            yield from _play_vector(policy, env, wave, deterministic)
        return
    with opened_copies(env, min(episodes, MAX_COPIES) if batched else 1) as envs:
        for wave in waves(len(envs)):
            choose = _chooser(policy, wave, deterministic, single=envs[0] is env)
            yield from _play_together(choose, envs[: len(wave)], wave, record, draw)


def _chooser(policy: Any, seeds: Sequence[int], deterministic: bool, single: bool) -> Callable[..., Any]:
    """A function from lists of observations and infos to actions, for one wave of episodes."""
    if isinstance(policy, Expert):
        policy.reset(np.random.default_rng(derive(seeds[0], "expert")))
        return lambda observations, infos: [policy.act(observations[0], infos[0], deterministic)]
    if not hasattr(policy, "predict"):
        return lambda observations, infos: [policy(observations[0])]
    predict = with_memory(policy, len(seeds), deterministic)
    if single:
        return lambda observations, infos: [predict(observations[0])]
    return lambda observations, infos: predict(trees.stack(observations))


def with_memory(policy: Any, count: int, deterministic: bool) -> Callable[[Any], Any]:
    """``predict`` for `count` episodes that start together, with its state carried from call to call."""
    state, starts = None, np.ones(count, dtype=bool)

    def predict(observations: Any) -> Any:
        nonlocal state, starts
        actions, state = policy.predict(
            observations, state=state, episode_start=starts, deterministic=deterministic
        )
        starts = np.zeros(count, dtype=bool)
        return actions

    return predict


def _play_together(
    choose: Callable[..., Any],
    envs: Sequence[gym.Env],
    seeds: Sequence[int],
    record: bool,
    draw: Callable[[gym.Env], Any] | None,
) -> list[Rollout]:
    """One episode on each environment. A finished one keeps its row in the batch and is not stepped."""
    rollouts = [Rollout() for _ in envs]
    starts = [env.reset(seed=seed) for env, seed in zip(envs, seeds, strict=True)]
    observations, infos = [start[0] for start in starts], [start[1] for start in starts]

    def keep(i: int) -> None:
        if record:
            rollouts[i].observations.append(copy.deepcopy(observations[i]))
            rollouts[i].infos.append(dict(infos[i]))
        if draw:
            rollouts[i].frames.append(draw(envs[i]))

    running = list(range(len(envs)))
    for i in running:
        keep(i)
    while running:
        actions = choose(observations, infos)
        if len(actions) != len(envs):
            raise ValueError(f"predict() gave {len(actions)} actions for a batch of {len(envs)} observations")
        for i in running:
            action = for_env(envs[i], actions[i])
            if record:
                rollouts[i].actions.append(np.array(action))
            observations[i], reward, terminated, truncated, infos[i] = envs[i].step(action)
            rollouts[i].add(reward, terminated, truncated, infos[i].get(SCORE))
            rollouts[i].note_success(infos[i])
            keep(i)
        running = [i for i in running if not rollouts[i].done]
    return rollouts


def _play_vector(policy: Any, env: Any, seeds: Sequence[int], deterministic: bool) -> list[Rollout]:
    """The first episode in each slot, and only that, so that short episodes are not favoured."""
    padded = [*seeds, *[seeds[-1]] * (env.num_envs - len(seeds))]
    gymnasium = hasattr(env, "single_action_space")
    if gymnasium:
        observations, _ = env.reset(seed=padded)
    else:
        env.unwrapped._seeds = padded  # VecEnv.seed() can only give consecutive seeds
        observations = env.reset()
    rollouts, lengths = [Rollout() for _ in seeds], [0] * len(seeds)
    predict = with_memory(policy, env.num_envs, deterministic)
    running, earned = np.arange(env.num_envs) < len(seeds), []
    restarts = getattr(getattr(env.unwrapped, "autoreset_mode", None), "name", None) != "DISABLED"
    while running.any():
        if gymnasium:
            observations, rewards, terminated, truncated, infos = env.step(predict(observations))
        else:
            observations, rewards, terminated, infos = env.step(predict(observations))
            truncated = terminated
            rewards = env.get_original_reward() if hasattr(env, "get_original_reward") else rewards
        earned.append(np.array(rewards, dtype=float))
        check_length(len(earned))
        over = np.logical_or(terminated, truncated)
        ended = running & over
        may_report = not isinstance(infos, Mapping) or any(key in infos for key in SUCCESS_KEYS)
        for i in np.flatnonzero(running if may_report else ended).tolist():
            info = _slot_info(infos, i)
            rollouts[i].note_success(info)
            if not ended[i]:
                continue
            score = info.get(SCORE)
            rollouts[i].score = None if score is None else float(score)
            rollouts[i].terminated, rollouts[i].done, running[i] = bool(terminated[i]), True, False
            lengths[i] = len(earned)
        if not restarts and over.any():  # such a slot may not be stepped; what it sees no longer counts
            env.unwrapped.reset(options={"reset_mask": over})
    for rollout, length, own in zip(rollouts, lengths, np.array(earned).T, strict=False):
        rollout.rewards = own[:length].tolist()
    return rollouts


def _slot_info(infos: Any, i: int) -> Mapping[str, Any]:
    """Slot i's score and success. After a same-step reset, the ended episode's are under ``final_info``."""
    if not isinstance(infos, Mapping):  # one dict a slot, from Stable-Baselines3 or DictInfoToList
        return infos[i].get("final_info") or infos[i]
    if "final_info" in infos and infos["_final_info"][i]:
        final = infos["final_info"]
        if not isinstance(final, dict):  # Gymnasium 0.29 keeps one dict a slot
            return dict(final[i])
        infos = final
    given = [key for key in (SCORE, *SUCCESS_KEYS) if key in infos]
    return {key: infos[key][i] for key in given if f"_{key}" not in infos or infos[f"_{key}"][i]}
