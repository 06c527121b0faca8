"""Which columns and cameras an agent's policy reacts to, found by changing each in turn."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.agent import PIDM
from pidm_agents.core.policy import State
from pidm_agents.data.dataset import spread_out
from pidm_agents.preprocess.sight import Sight
from pidm_agents.scene.syntax import Layout

EPISODES = 3  # that are replayed
SAMPLE = 100  # steps of each, but for a design that follows a demonstration step by step
BATCH = 64  # inputs that are changed side by side
FEW_VALUES = 8  # a column with no more values is a flag or an id
Step = Callable[[Tensor, State], tuple[Tensor, State]]


class Input(NamedTuple):
    """One observation column, or one camera."""

    name: str
    columns: tuple[int, ...]  # of a state, in which an image is its principal components
    is_camera: bool = False


def probe_inputs(agent: PIDM) -> dict[Input, bool]:
    """Returns whether the policy of an untrained `agent` reacts to each input. The agent is used up.

    It reacts to an input that changes an action while recorded episodes are replayed. One gradient update
    is enough to see that. Where the action is a choice among ids, or even one update is costly, it reacts
    to an input that changes the features of its model.
    """
    policy, guard, table, inputs = agent.policy, agent.guard, agent.pipeline.table, _inputs(agent)
    if isinstance(sight := agent.pipeline.images, Sight):  # it has no table of pictures that could be changed
        used = {*agent.pipeline.joints.columns.tolist(), *agent.pipeline.points[0].used}
        cameras = [f"the camera {sight.names[number]}" for number in sight.used]
        return {it: it.name in cameras if it.is_camera else it.columns[0] in used for it in inputs}
    has_updates = agent.default_timesteps() > 0

    def features(rows: Tensor, state: State) -> tuple[Tensor, State]:
        return policy.observe(rows, state)[0].features, state

    step: Step = partial(guard.step, policy, policy.step)
    if has_updates and (policy.actions.discrete or policy.images or agent.settings.design == "kernel"):
        step, replays = features, [spread_out(np.arange(len(table)), 10)]
    else:
        agent.learn(1 if has_updates else None)
        firsts = spread_out(np.unique(table.first[table.acted]), EPISODES)
        replays = [np.arange(first, table.last[first] + 1) for first in firsts]
        replays = [spread_out(rows, SAMPLE) for rows in replays] if has_updates else replays
    # The table holds each image as its components, so from here on the agent must read such rows.
    policy.images, poses = None, guard.limits.pose.numpy()
    poses[poses >= len(guard.origin)] = -1  # a robot's hand
    poses[poses >= 0] = guard.readings[guard.columns.searchsorted(poses[poses >= 0])]
    # Steering by the view's shift reads the pixels themselves.
    reacts = {each: each.is_camera and agent.settings.idm_input == "shift" for each in inputs}
    changed = np.column_stack([_other_values(column) for column in table.observations.T])
    for rows in replays:
        pending = [each for each in inputs if not reacts[each]]
        for batch in (pending[i : i + BATCH] for i in range(0, len(pending), BATCH)):
            state = guard.initial_state(policy, 1 + len(batch))
            found = _replay(step, state, batch, table.observations[rows], changed[rows])
            reacts.update(zip(batch, found, strict=True))
    return reacts


def _inputs(agent: PIDM) -> list[Input]:
    layout, images = Layout(agent.pipeline.state_space, agent.pipeline.names), agent.pipeline.images
    names = layout.labels or [f"column {column}" for column in range(layout.width)]
    inputs = []
    for key, columns in layout.parts.items():
        if images is not None and images.is_seen[columns[0]]:
            inputs.append(Input(f"the camera {key}".strip(), columns, is_camera=True))
        else:
            inputs += [Input(names[column], (column,)) for column in columns]
    return inputs


def _other_values(column: np.ndarray) -> np.ndarray:
    """Another plausible value for each entry of `column`. A flag or an id takes its next recorded value."""
    values, places = np.unique(column, return_inverse=True)
    if 1 < len(values) <= FEW_VALUES:
        return np.roll(values, -1)[places]
    return column + max(np.ptp(values) / 2, 0.1 * (len(values) == 1), 1e-4 * np.abs(values).max())


@torch.no_grad()
def _replay(
    step: Step, state: State, inputs: list[Input], recorded: np.ndarray, changed: np.ndarray
) -> list[bool]:
    """Whether the outputs of `step` differ if each of `inputs` alone is `changed` in the `recorded` rows."""
    masks = np.zeros((1 + len(inputs), recorded.shape[1]), dtype=bool)  # the first copy stays as recorded
    for mask, each in zip(masks[1:], inputs, strict=True):
        mask[list(each.columns)] = True
    played = []
    for old, new in zip(recorded, changed, strict=True):
        output, state = step(torch.tensor(np.where(masks, new, old), dtype=torch.float32), state)
        played.append(output.numpy())
    control, others = np.split(np.array(played), [1], axis=1)  # each is (steps, copies, outputs)
    rounding = 1e-6 * np.abs(control).max(axis=0) + 1e-5 * np.ptp(control, axis=0) + 1e-9
    return (np.abs(others - control) > rounding).any(axis=(0, 2)).tolist()
