"""How far an agent's actions are from the expert's, and how much they follow its own past actions."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from pidm_agents.core.rollout import play
from pidm_agents.data.tasks import opened
from pidm_agents.experts.builtin import make_expert


@dataclass(frozen=True)
class Latching:
    error: np.ndarray
    """For each step, the squared distance to the expert's action, as a mean over the running episodes."""
    latching: float
    """0 if the agent ignores its past actions; 1 if its action moves as far as they were moved."""


def measure_latching(agent: Any, env: Any, episodes: int = 10, seed: int = 0) -> Latching:
    """Watch `agent`'s own episodes on an id or factory with continuous actions and a built-in expert.

    Latching is found by intervention, since a smooth gait alone makes successive actions alike. Each
    episode is shown to the agent again, with the same observations but the past actions of another
    episode. Latching is how far that moves its action, over how far its last action was moved.
    """
    with getattr(agent, "trusting_readings", nullcontext)():  # a fall must not cut an episode short
        return _measure(agent, env, episodes, seed)


def _measure(agent: Any, env: Any, episodes: int, seed: int) -> Latching:
    played = list(play(agent, env, episodes, seed, "latching", record=True))
    lengths = np.array([len(rollout.actions) for rollout in played])
    errors = np.full((episodes, lengths.max()), np.nan)
    with opened(env) as made:
        expert = make_expert(made)
    for row, rollout in zip(errors, played, strict=True):
        expert.reset(np.random.default_rng(seed))
        labels = [expert.act(*seen, True) for seen in zip(rollout.observations, rollout.infos, strict=True)]
        row[: len(rollout.actions)] = np.square(np.array(labels[:-1]) - rollout.actions).sum(axis=1)

    moved = pushed = 0.0
    if getattr(getattr(agent, "policy", None), "history", None) is not None and episodes > 1:
        state = None
        for step in range(lengths.max()):
            now = np.minimum(step, lengths - 1)
            seen = np.array([rollout.observations[t] for rollout, t in zip(played, now, strict=True)])
            own = np.array([rollout.actions[t] for rollout, t in zip(played, now, strict=True)])
            action, state = agent.predict(seen, state)
            state = (*state[:-1], np.roll(own, 1, axis=0))
            running = (step < lengths) & np.roll(step < lengths, 1)
            moved += np.square(action - own)[running].sum()
            pushed += np.square(state[-1] - own)[running].sum()
    return Latching(np.nanmean(errors, axis=0), float(np.sqrt(moved / pushed)) if pushed else 0.0)
