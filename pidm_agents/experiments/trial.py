"""One trial: train one agent on one subset of demonstrations, and score it."""

import random
import sys
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from platform import python_version
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from pidm_agents.base.seeding import derive
from pidm_agents.core.agent import Agent
from pidm_agents.core.evaluation import Evaluation, evaluate
from pidm_agents.core.registry import agent_class
from pidm_agents.core.rollout import for_env, takes_batches, with_memory
from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.tasks import make_env
from pidm_agents.experiments.probes import PROBES, ProbeInput
from pidm_agents.experiments.references import reference_policy
from pidm_agents.experiments.registered import Packed, unpack
from pidm_agents.experiments.spec import REFERENCES, EnvEntry
from pidm_agents.io.ranges import ImpossibleReading
from pidm_agents.preprocess.preparation import load_preparation

PACKAGES = ("pidm", "gymnasium", "numpy", "torch", "stable-baselines3", "imitation")
TIMED_STEPS = 48
MAX_ERROR = 4000  # characters that are kept


@dataclass(frozen=True)
class Job:
    """All that a worker needs, so that it reads no file. What the user registered in code travels along."""

    env: EnvEntry
    agent: str
    settings: Mapping[str, Any]
    seed: int
    demos: Demonstrations | None
    held_out: Demonstrations | None = None
    agent_class: Any = None
    env_spec: Any = None
    registered: Packed = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)  # the hashes that the worker's code must have


def run_trial(job: Job) -> dict[str, Any]:
    """The trial's outcome as plain values. A failure is an outcome too."""
    _seed_globally(derive(job.seed, "global"))
    torch.set_num_threads(1)  # an earlier trial's agent may have changed it
    unpack(job.registered)
    try:
        outcome = {"status": "ok", **_train_and_score(job)}
    except (Exception, SystemExit) as error:
        outcome = failure(f"{type(error).__name__}: {error}") | {"traceback": traceback.format_exc(-8)}
    return outcome | {"versions": _versions()}


def failure(message: str) -> dict[str, Any]:
    """The outcome of a trial that gave no score."""
    readable = message[:MAX_ERROR].encode(errors="backslashreplace").decode()  # as from a file's name
    return {"status": "failed", "error": readable.replace("\0", r"\0")}


def make_prepared(entry: EnvEntry) -> gym.Env:
    """The environment, wrapped by the entry's preparation if it has one."""
    env = make_env(entry.id, **entry.options)
    return (
        env if entry.prepare is None else load_preparation(entry.prepare, **entry.prepare_options).wrap(env)
    )


def _train_and_score(job: Job) -> dict[str, Any]:
    entry, factory = job.env.as_scored, partial(make_prepared, job.env)
    scored = partial(make_prepared, entry)
    if job.env_spec is not None:
        gym.registry[entry.id] = job.env_spec

    def score(policy: Any) -> Evaluation:
        env, options = (scored, None) if entry.prepare else (entry.id, entry.options)
        given = {"deterministic": entry.deterministic, "measure": entry.measure, "env_options": options}
        return evaluate(policy, env, entry.rollouts, job.seed, **given)  # type: ignore[arg-type]

    earlier: list[float] = []
    began, scoring = time.process_time(), 0.0
    with factory() as env:
        if job.agent in REFERENCES:
            policy = reference_policy(job.agent, env, **job.settings)
        else:
            kind: Any = job.agent_class or agent_class(job.agent)
            ours = isinstance(kind, type) and issubclass(kind, Agent)
            policy = kind(
                factory if ours and kind.interactive else env, job.demos, seed=job.seed, **job.settings
            )
            total = policy.default_timesteps() if ours else 0
            stops = {total * part // entry.checkpoints for part in range(1, entry.checkpoints)}

            def at_checkpoint(agent: Agent[Any]) -> None:
                nonlocal scoring
                if agent.num_timesteps in stops:
                    paused = time.process_time()
                    earlier.append(score(agent).mean)
                    scoring += time.process_time() - paused

            policy.learn(**{"callback": at_checkpoint} if total and stops else {})
        trained = time.process_time()
        final = score(policy)
        if not np.isfinite(final.scores).all():
            raise ValueError("an episode's score is not a finite number")
        trained_policy = ProbeInput(policy, scored, final, job.seed, job.demos, job.held_out)
        probes = {name: PROBES[name](trained_policy) for name in entry.probes}
        step_seconds = _step_seconds(policy, env, job.seed)
    return {
        "score": final.mean,
        "return": float(final.returns.mean()),
        "checkpoints": [*earlier, final.mean],
        "scores": final.scores.tolist(),
        "stopped": len(final.stopped),
        "probes": probes,
        "design": getattr(policy, "design_note", None),
        "train_seconds": trained - began - scoring,
        "step_seconds": step_seconds,
        "seconds": time.process_time() - began,
    }


def _step_seconds(policy: Any, env: gym.Env, seed: int) -> float | None:
    """The mean CPU time of ``predict`` over an episode's first steps, with a batch of one."""
    if not takes_batches(policy):
        return None
    observation, spent, ended = env.reset(seed=derive(seed, "timing"))[0], list[float](), False
    predict = with_memory(policy, 1, deterministic=True)
    while len(spent) < TIMED_STEPS and not ended:
        batch, began = trees.stack([observation]), time.process_time()
        try:
            actions = predict(batch)
        except ImpossibleReading:
            break
        spent.append(time.process_time() - began)
        observation, _, terminated, truncated, _ = env.step(for_env(env, actions[0]))
        ended = terminated or truncated
    return float(np.mean(spent)) if spent else None


def _seed_globally(seed: int) -> None:
    """Make a trial repeatable even if its agent draws from the global generators."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)


@cache
def _versions() -> dict[str, str]:
    found = {"python": python_version(), "platform": sys.platform}
    for package in PACKAGES:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    return found
