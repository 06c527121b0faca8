"""Scoring a policy."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from pidm_agents.base.intervals import mean_interval
from pidm_agents.base.messages import counted, unknown
from pidm_agents.core.rollout import Rollout, no_success_reported, play, takes_batches
from pidm_agents.data.tasks import Task, make_batch, make_env, opened
from pidm_agents.data.wrappers import normalisers

MAX_BATCH = 1024  # slots of a natively batched environment
MEASURES: dict[str, Callable[[Rollout], float]] = {
    "task": lambda rollout: sum(rollout.rewards) if rollout.score is None else rollout.score,
    "return": lambda rollout: sum(rollout.rewards),
    "best_reward": lambda rollout: max(rollout.rewards, default=0.0),
    "last_reward": lambda rollout: rollout.rewards[-1] if rollout.rewards else 0.0,
    "success": lambda rollout: float(bool(rollout.success)),
}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry an episode. `scores` hold the task's own measure where it has one, else the returns."""

    returns: np.ndarray
    scores: np.ndarray
    lengths: np.ndarray
    mean_rewards: np.ndarray  # one entry a step; an episode that has ended counts as 0
    successes: np.ndarray | None = None  # where the environment reports success
    stopped: tuple[int, ...] = ()  # the episodes that ended early, at a reading that the agent refused

    @property
    def mean(self) -> float:
        """The mean score."""
        return float(self.scores.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% bootstrap interval for the mean score."""
        return mean_interval(self.scores)

    @property
    def success_rate(self) -> float | None:
        """The share of episodes that succeeded, where the environment reports success."""
        return None if self.successes is None else float(self.successes.mean())

    def to_json(self) -> dict[str, Any]:
        """Plain numbers and lists. A single episode has no interval."""
        result = {
            "episodes": len(self.scores),
            "mean": self.mean,
            "interval": list(self.interval) if len(self.scores) > 1 else None,
            **{key: getattr(self, key).tolist() for key in ("scores", "returns", "lengths")},
        }
        if self.successes is not None:
            result |= {"success_rate": self.success_rate, "successes": self.successes.tolist()}
        return result | ({"stopped": list(self.stopped)} if self.stopped else {})

    def __repr__(self) -> str:
        remarks = "" if self.success_rate is None else f", success rate {self.success_rate:.3f}"
        if self.stopped:
            remarks += f"; {counted(len(self.stopped), 'episode')} ended early at an impossible reading"
        if (count := len(self.scores)) == 1:
            return f"score {self.mean:.3f} in 1 episode{remarks}"
        low, high = self.interval
        return f"score {self.mean:.3f} (95% interval {low:.3f} to {high:.3f}, {count} episodes){remarks}"


def evaluate(
    policy: Any,
    env: Any,
    episodes: int = 50,
    seed: int = 0,
    *,
    deterministic: bool = True,
    measure: str = "task",
    env_options: Mapping[str, Any] | None = None,
    progress_bar: bool = False,
) -> Evaluation:
    """Score `policy`: an agent or anything else with ``predict``, an `Expert`, or a function.

    Episode i has the same start for every policy. `env` is an environment or a vector of them. An id
    (with `env_options`) or a factory is faster, as many copies then share each ``predict`` call.
    `measure` is ``"task"`` (``info["score"]``, else the return), ``"return"``, ``"best_reward"``,
    ``"last_reward"`` or ``"success"``: 1 if ``info["success"]`` or ``info["is_success"]`` holds after any
    step, else 0. Whatever the measure, the result has a `success_rate` where the environment reports either.
    An episode that reaches a reading which the agent refuses as impossible ends there. Lest that
    spare it a cost, each step that it had left counts as its worst one, if that had a negative reward.
    """
    if measure not in MEASURES:
        raise ValueError(unknown("measure", measure, MEASURES))
    if env_options and not isinstance(env, str):
        raise ValueError("env_options go with an environment's id; this environment is already made")
    with ExitStack() as stack:
        network: Any = getattr(policy, "policy", None)
        if getattr(network, "training", False) and hasattr(policy, "inference"):
            stack.callback(network.eval().train)  # from a callback: once, and not in every `predict`
        source = partial(make_env, env, **env_options or {}) if isinstance(env, str) else env
        with opened(source) as made:
            _check_fits(policy, made)
            time_limit = getattr(getattr(made, "spec", None), "max_episode_steps", None)
        if isinstance(env, str) and takes_batches(policy) and isinstance(episodes, int) and episodes > 1:
            batch = make_batch(env, min(episodes, MAX_BATCH), **env_options or {})
            source = source if batch is None else stack.enter_context(closing(batch))
        played = play(policy, source, episodes, seed, "evaluate", deterministic=deterministic)
        rollouts = list(tqdm(played, total=episodes, unit="episode", disable=not progress_bar))
    lengths = np.array([len(rollout.rewards) for rollout in rollouts])
    flags, reasons = [r.success for r in rollouts], [r.stop_reason for r in rollouts]
    if any(reasons):
        _charge_steps_left(rollouts, time_limit or lengths.max())
    returns, scores = (np.array(list(map(f, rollouts))) for f in (MEASURES["return"], MEASURES[measure]))
    totals = np.zeros(max(len(rollout.rewards) for rollout in rollouts))
    for rollout in rollouts:
        totals[: len(rollout.rewards)] += rollout.rewards
    if stopped := tuple(i for i, reason in enumerate(reasons) if reason):
        if not lengths.any():
            raise ValueError(f"the agent refused the first observation of every episode: {reasons[0]}")
        message = f"{len(stopped)} of {episodes} episodes ended early"
        warnings.warn(f"{message}: {reasons[stopped[0]]}", stacklevel=2)
    successes = None if all(flag is None for flag in flags) else np.array(list(map(bool, flags)))
    if measure == "success" and successes is None:
        raise no_success_reported("the measure 'success'")
    return Evaluation(returns, scores, lengths, totals / episodes, successes, stopped)


def _charge_steps_left(rollouts: list[Rollout], steps: int) -> None:
    """Fill each episode that ended early up to `steps` with its worst reward, if that is a cost."""
    worst_of_all = min(min(rollout.rewards, default=0) for rollout in rollouts)
    for rollout in rollouts:
        if rollout.stop_reason and (worst := min(rollout.rewards, default=worst_of_all)) < 0:
            rollout.rewards += [worst] * (steps - len(rollout.rewards))


def _check_fits(policy: Any, env: Any) -> None:
    """Refuse another task than the policy's, and wrappers that would make the score meaningless."""
    if isinstance(learned := getattr(policy, "task", None), Task):
        if difference := Task.of(env).differs_from(learned.name, learned.env_id):
            raise ValueError(
                f"this agent learned {difference}; evaluate it there, or train one for this task"
            )
        learned.check_scale(env)
    if wrappers := normalisers(env)["rewards"]:
        raise ValueError(
            f"{type(wrappers[0]).__name__} normalises the rewards, so the returns would not be the task's; "
            "evaluate without that wrapper"
        )
