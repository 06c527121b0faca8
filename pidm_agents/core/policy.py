"""`Policy`: what an agent has learned, as one step. ``predict`` and the ONNX file both call that step."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pidm_agents.base.buffers import BufferModule
from pidm_agents.data.dataset import Dataset
from pidm_agents.io.border import ACTION_MASKS, LAST_ACTIONS
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.geometry import Geometry
from pidm_agents.preprocess.history import History
from pidm_agents.preprocess.images import ImageFeatures
from pidm_agents.preprocess.sight import Sight

State = dict[str, Tensor]
"""What a policy carries through an episode, by name. The first axis of each tensor is the batch."""


class Standing(NamedTuple):
    """Where one episode stands on the course that a policy follows."""

    place: float  # grows along the course
    approaching: bool  # whether it is still on its way there, from a pose that may be novel
    restarts: bool  # whether it takes up that place anew
    ended: bool


class Policy(BufferModule):
    """The contract of every agent. A policy that keeps to torch's operations is also exported by it."""

    alarms: tuple[str, ...] = ()  # the reasons for which it may hold still. Its state then has ``alarms``

    def initial_state(self, batch: int) -> State:
        """The state of `batch` episodes before their first step."""
        return {}

    def step(self, observation: Tensor, state: State) -> tuple[Tensor, State]:
        """The best (batch, action width) actions, and the next state, which has the same names and shapes.

        `observation` is (batch, width) float32: each observation flattened, in its space's order and units.
        If the caller gave action masks, `state` also has them, as (batch, ids) bool ``action_masks``.
        """
        raise NotImplementedError

    def sample(self, observation: Tensor, state: State, rng: np.random.Generator) -> tuple[Tensor, State]:
        """`step` for ``deterministic=False``."""
        return self.step(observation, state)

    def opening_state(self) -> State:
        """The parts of one episode's first state that differ, if the task must be done from its beginning."""
        return {}

    def rates(self) -> Tensor | None:
        """A mask of the actions that are speeds, if the policy knows."""
        return None

    def standing(self, state: State) -> Standing | None:
        """For the `state` of one episode after a step, if the policy follows a course."""
        return None


class Inputs(NamedTuple):
    """A batch of observations, at each stage of the pipeline."""

    features: Tensor  # scaled, as networks and searches read them
    rows: Tensor  # in their own units, with images as components; then the points' and a history's columns
    observation: Tensor | None = None  # as `step` got them; absent in training


class FeaturePolicy(Policy):
    """A policy on the shared pipeline. An algorithm's subclass adds its networks, and `decide`."""

    images: ImageFeatures | Sight | None
    geometry: Geometry | None
    history: History | None

    def __init__(self, features: Features, actions: ActionHead) -> None:
        super().__init__()
        self.features, self.actions, self.history, self.images = features, actions, None, None
        self.geometry = None

    def decide(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        """The action head's input, and the parts of the next state that the subclass added."""
        raise NotImplementedError

    def initial_state(self, batch: int) -> State:
        if self.history is None:
            return {}
        executed = self.features.scale.new_zeros(batch, len(self.actions.first))
        return self.history.initial_state(batch) | {LAST_ACTIONS: executed}

    def observe(self, observation: Tensor, state: State) -> tuple[Inputs, State]:
        """The inputs, and the history's next state, which lacks the actions that are yet to be chosen."""
        rows = observation if self.images is None else self.images(observation)
        rows = rows if self.geometry is None else self.geometry(rows)
        if (history := self.history) is None:
            return Inputs(self.features(rows), rows, observation), {}
        steps, executed = state["steps"], self.actions.encode(state[LAST_ACTIONS])
        memory = history.advance(state["memory"], self.features.present(rows), executed, steps)
        rows = torch.cat([rows, history.columns(memory, steps)], dim=1)
        return Inputs(self.features(rows), rows, observation), {"steps": steps + 1, "memory": memory}

    def step(self, observation: Tensor, state: State) -> tuple[Tensor, State]:
        return self._act(observation, state, None)

    def sample(self, observation: Tensor, state: State, rng: np.random.Generator) -> tuple[Tensor, State]:
        return self._act(observation, state, rng)

    def _act(
        self, observation: Tensor, state: State, rng: np.random.Generator | None
    ) -> tuple[Tensor, State]:
        if (masks := state.get(ACTION_MASKS)) is not None:
            state = {name: part for name, part in state.items() if name != ACTION_MASKS}
        inputs, remembered = self.observe(observation, state)
        outputs, own = self.decide(inputs, state)
        if masks is not None:  # an action with no vote has the logit -inf, and must still beat a masked one
            outputs = torch.where(masks, outputs.clamp_min(-1e4), -torch.inf)
        actions = self.actions(outputs) if rng is None else self.actions.sample(outputs, rng)
        actions = actions if self.geometry is None else self.geometry.actions(actions, inputs.rows)
        return actions, own | remembered | ({LAST_ACTIONS: actions.float()} if remembered else {})

    def restore(self, features: Tensor, rows: Tensor) -> Tensor:
        """Observation `rows`, with each column that has features set to the value that they stand for."""
        if self.geometry is None:
            return self.features.restore(features, rows)
        return self.geometry.restore(self.features.restore(features, self.geometry(rows)))

    def read(self, dataset: Dataset) -> tuple[Tensor, Tensor]:
        """The features and the encoded actions of every row of `dataset`, on this policy's device."""
        device = self.features.scale.device
        rows, actions = (torch.from_numpy(a).to(device) for a in (dataset.observations, dataset.actions))
        return torch.cat([self.features(part) for part in rows.split(2**16)]), self.actions.encode(actions)
