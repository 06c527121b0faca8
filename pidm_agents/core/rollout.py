"""Playing episodes: one at a time, on copies of an environment in lockstep, or on a vector environment.

Episode i starts from a seed that depends only on the run's seed, its purpose and i, so every policy
meets the same starts. A policy sees observations alone; only an `Expert` is also given ``info``.
"""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents.base.seeding import derive
from pidm_agents.data import trees
from pidm_agents.data.tasks import is_vector, opened_copies
from pidm_agents.io.ranges import ImpossibleReading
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
    stop_reason: str | None = None  # if it ended early, as the policy refused an impossible reading

    def add(self, reward: Any, terminated: Any, truncated: Any, score: Any) -> None:
        """Note the outcome of a step."""
        self.rewards.append(float(reward))
        self.note_score(score)
        self.terminated, self.done = bool(terminated), bool(terminated or truncated)
        check_length(len(self.rewards))

    def note_score(self, score: Any) -> None:
        """Keep the environment's latest score, which may be `None`."""
        self.score = None if score is None else float(score)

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
            yield from _play_in_lockstep(choose, envs[: len(wave)], wave, record, draw)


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


def _act(
    choose: Callable[[Any], Any], observations: Any, rollouts: list[Rollout], running: np.ndarray
) -> Any:
    """The actions for a list or a batch of observations, or `None` once no episode is `running`.

    An episode whose observation the policy refuses as impossible ends there, and `running` is updated. Its
    row stays in the batch, with the observation of an episode that goes on.
    """
    try:
        return choose(observations)
    except ImpossibleReading as error:
        if len(error.rows) != len(running):  # from an agent inside a policy that batches in its own way
            raise
        for i in np.flatnonzero(running & error.rows).tolist():
            rollouts[i].stop_reason, rollouts[i].done, running[i] = str(error), True, False
        rows = np.where(error.rows, running.argmax(), np.arange(len(running)))
    if not running.any():
        return None
    is_list = isinstance(observations, list)
    return choose([observations[i] for i in rows] if is_list else trees.take(observations, rows))


def _play_in_lockstep(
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

    running = np.ones(len(envs), dtype=bool)
    for i in range(len(envs)):
        keep(i)
    choose = partial(choose, infos=infos)
    while running.any() and (actions := _act(choose, observations, rollouts, running)) is not None:
        if len(actions) != len(envs):
            raise ValueError(f"predict() gave {len(actions)} actions for a batch of {len(envs)} observations")
        for i in np.flatnonzero(running).tolist():
            action = for_env(envs[i], actions[i])
            if record:
                rollouts[i].actions.append(np.array(action))
            observations[i], reward, terminated, truncated, infos[i] = envs[i].step(action)
            rollouts[i].add(reward, terminated, truncated, infos[i].get(SCORE))
            rollouts[i].note_success(infos[i])
            running[i] = not rollouts[i].done
            keep(i)
    return rollouts


def _play_vector(policy: Any, env: Any, seeds: Sequence[int], deterministic: bool) -> list[Rollout]:
    """The first episode in each slot, and only that, so that short episodes are not favoured."""
    observations = _reset_vector(env, [*seeds, *[seeds[-1]] * (env.num_envs - len(seeds))])
    rollouts, predict = [Rollout() for _ in seeds], with_memory(policy, env.num_envs, deterministic)
    running, lengths = np.arange(env.num_envs) < len(seeds), np.zeros(env.num_envs, dtype=int)
    earned: list[np.ndarray] = []  # each step's rewards, of shape (slots,)
    infos: Any = {}
    while running.any():
        was_running = running.copy()
        actions = _act(predict, observations, rollouts, running)
        for i in np.flatnonzero(was_running & ~running).tolist():
            rollouts[i].note_score(_slot_info(infos, i).get(SCORE))
        if actions is None:
            break
        observations, rewards, terminated, over, infos = _step_vector(env, actions)
        earned.append(np.array(rewards, dtype=float))
        check_length(len(earned))
        lengths += running
        may_report = not isinstance(infos, Mapping) or any(key in infos for key in SUCCESS_KEYS)
        for i in np.flatnonzero(running if may_report else running & over).tolist():
            rollouts[i].note_success(info := _slot_info(infos, i))
            if over[i]:
                rollouts[i].note_score(info.get(SCORE))
                rollouts[i].terminated, rollouts[i].done, running[i] = bool(terminated[i]), True, False
    for rollout, length, rewards in zip(rollouts, lengths, np.array(earned).T, strict=False):
        rollout.rewards = rewards[:length].tolist()
    return rollouts


def _reset_vector(env: Any, seeds: list[int]) -> Any:
    """Start slot i from seed i, or all slots from the first seed where they share one generator."""
    base = env.unwrapped
    if not hasattr(env, "single_action_space"):  # Stable-Baselines3
        env.seed(seeds[0])
        base._seeds = seeds  # `seed` can only give consecutive ones
        return env.reset()
    # Gymnasium's interface takes one seed. Its vectors of copies, and our own batches, also take a list.
    takes_list = hasattr(base, "env_fns") or type(base).__module__.startswith("pidm_envs.")
    return env.reset(seed=seeds if takes_list else seeds[0])[0]


def _step_vector(env: Any, actions: Any) -> tuple[Any, Any, Any, np.ndarray, Any]:
    """The observations, unscaled rewards, masks of the slots that terminated and that ended, and infos."""
    if not hasattr(env, "single_action_space"):  # Stable-Baselines3
        observations, rewards, over, infos = env.step(actions)
        rewards = env.get_original_reward() if hasattr(env, "get_original_reward") else rewards
        return observations, rewards, over, over, infos
    observations, rewards, terminated, truncated, infos = env.step(actions)
    base, over = env.unwrapped, np.logical_or(terminated, truncated)
    if over.any():
        mode = getattr(base, "autoreset_mode", None) or base.metadata.get("autoreset_mode")
        if getattr(mode, "value", mode) == "Disabled":  # such a slot may not be stepped again without a reset
            base.reset(options={"reset_mask": over})
    return observations, rewards, terminated, over, infos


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
