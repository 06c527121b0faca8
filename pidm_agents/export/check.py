"""Holding an exported file to the agent that it came from."""

import copy
from typing import Any

import numpy as np
import torch

from pidm_agents.core.actor import Actor
from pidm_agents.core.policy import FeaturePolicy
from pidm_agents.data import trees
from pidm_agents.data.spaces import categories, row_width
from pidm_agents.export.runtime import OnnxPolicy
from pidm_agents.io.border import LAST_ACTIONS, Border, in_order
from pidm_agents.nn.neighbours import Neighbours

TOLERANCE = 1e-3  # of the spread of the demonstrated actions
IDLE = 0.05  # of the mean spread: the least for one action, as an arm may need a joint that was shown at rest
BATCH = 8  # small, as a search holds a distance for each observation and remembered state
STEPS, IMAGE_STEPS = 32, 6


def compare(agent: Actor, exported: OnnxPolicy) -> tuple[int, float]:
    """`_compare_steps`, and then the file's novelty."""
    batches, agent, exported = _probes(agent), copy.copy(agent), copy.copy(exported)
    # A plain border takes probes as they are: centred, and perhaps with impossible readings.
    agent.border = exported.border = Border(agent.observation_space, agent.action_space)
    result = _compare_steps(agent, exported, batches)
    if agent.guard.judges:
        ours, theirs = (policy.novelty(batches[0]) for policy in (agent, exported))
        if not np.allclose(ours, theirs, rtol=0.05, atol=0.05):
            raise ValueError("under onnxruntime, the novelty differs from the agent's")
    return result


def _compare_steps(agent: Actor, exported: OnnxPolicy, batches: list[Any]) -> tuple[int, float]:
    """How many observations both acted on, and the largest difference. More than rounding is an error.

    Both get the agent's state at each step, and one episode of the batch starts anew.
    """
    head, state = getattr(agent.policy, "actions", None), None
    spread = 0 if head is None or head.discrete else head.scale.cpu().numpy()
    spread = np.maximum(spread, IDLE * np.mean(spread))
    gaps, wrong, names = [], 0, in_order(agent.guard.initial_state(agent.policy, 1))
    for step, batch in enumerate(batches):
        starts = np.arange(BATCH) == step % BATCH
        (ours, after), (theirs, carried) = (
            policy.predict(batch, state, starts) for policy in (agent, exported)
        )
        ours, theirs = (actions.reshape(BATCH, -1).astype(float) for actions in (ours, theirs))
        gaps.append(np.abs(theirs - ours))
        agree = (gaps[-1] <= TOLERANCE * spread + 1e-6 * np.abs(ours)).all(axis=1)
        for name, own, other in zip(names, after or (), carried or (), strict=True):
            if name != LAST_ACTIONS:
                close = (
                    own == other if own.dtype.kind == "i" else np.isclose(own, other, TOLERANCE, TOLERANCE)
                )
                agree &= close.reshape(BATCH, -1).all(axis=1)
        wrong, state = wrong + int((~agree).sum()), after
    count, largest = BATCH * len(batches), float(np.max(gaps))
    whole = np.issubdtype(agent.action_space.dtype, np.integer)
    # One may lie on the border of two whole numbers, and a pixel on that of two colours.
    if wrong > (count // 4 if agent.policy.alarms else whole):
        raise ValueError(
            f"under onnxruntime, {wrong} of {count} actions or states differ from the agent's, the actions "
            f"by up to {largest:.3g}"
        )
    return count, largest


def _probes(agent: Actor) -> list[Any]:
    """Batches of observations: like the demonstrated ones, which a loaded agent lacks, or else random."""
    policy, space, rng = agent.policy, copy.deepcopy(agent.observation_space), np.random.default_rng(0)
    if policy.alarms and (demos := getattr(agent, "demos", None)):  # in random pictures it finds nothing
        shown = demos[0].observations
        starts = np.linspace(0, trees.length(shown) - IMAGE_STEPS, BATCH).astype(int)
        return [trees.take(shown, starts + step) for step in range(IMAGE_STEPS)]
    if not isinstance(policy, FeaturePolicy) or policy.images is not None:
        space.seed(0)
        steps = IMAGE_STEPS if isinstance(policy, FeaturePolicy) else STEPS
        return [trees.stack([space.sample() for _ in range(BATCH)]) for _ in range(steps)]
    features, half = policy.features, BATCH * STEPS // 2
    noise = torch.tensor(rng.standard_normal((half, features.width))).to(features.scale)
    states = torch.cat([noise, 0.3 * noise])
    for search in (it for it in policy.modules() if isinstance(it, Neighbours) and len(it.states)):
        known = search.states[rng.integers(len(search.states), size=half)]
        states = torch.cat([known, known + 0.3 * noise * features.continuous])
    blank = torch.tensor(categories(space)[0]).to(states).expand(len(states), row_width(space))
    rows = rng.permutation(policy.restore(states, blank).cpu().numpy())
    return list(rows.reshape(STEPS, BATCH, *(-1,) if space.shape is None else space.shape))
