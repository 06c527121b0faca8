"""`Policy`: what an agent has learned, and what it carries from one step of an episode to the next."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from pidm_agents.data.dataset import Dataset
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.buffers import BufferModule
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.history import History
from pidm_agents.preprocess.images import Sight


class Follower(BufferModule):
    """What can keep its place in an episode. Unless a subclass says otherwise, that is the step's number."""

    def locate(self, rows: Tensor, expected: Tensor) -> Tensor:
        """The (N,) places on seeing `rows`. Those `expected` are the last ones plus 1."""
        return expected

    def follow(self, rows: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
        """The places on seeing `rows`, and what to carry to the next step. An episode starts with zeros."""
        places = self.locate(rows, carried)
        return places, places + 1


class Policy(Follower):
    """Everything that an agent has learned. An algorithm's subclass adds its networks and `outputs`."""

    timed = False  # whether it keeps its *place*, a whole number, from step to step; see `follow`
    history: History | None
    sight: Sight | None

    def __init__(self, features: Features, actions: ActionHead) -> None:
        super().__init__()
        self.features, self.actions, self.history, self.sight = features, actions, None, None

    def read(self, dataset: Dataset) -> tuple[Tensor, Tensor]:
        """The features and the encoded actions of every row of `dataset`, on this policy's device."""
        rows, actions = (
            torch.from_numpy(a).to(self.features.scale.device)
            for a in (dataset.observations, dataset.actions)
        )
        return torch.cat([self.features(part) for part in rows.split(2**16)]), self.actions.encode(actions)

    def outputs(self, rows: Tensor, places: Tensor) -> Tensor:
        """Observation rows with any history's columns, and their places, to the action head's input."""
        raise NotImplementedError

    def forward(self, rows: Tensor, places: Tensor) -> Tensor:
        """The best action rows."""
        return self.actions(self.outputs(rows, places))

    def recall(self, rows: Tensor, steps: Tensor, memory: Tensor, executed: Tensor) -> tuple[Tensor, Tensor]:
        """`rows` with the history's columns, and the new memory. The action rows `executed` led to them."""
        history = cast(History, self.history)
        memory = history.advance(memory, self.features.present(rows), self.actions.encode(executed), steps)
        return torch.cat([rows, history.columns(memory, steps)], dim=1), memory

    def resume(
        self, rows: Tensor, state: tuple[np.ndarray, ...] | None, episode_start: np.ndarray | None
    ) -> tuple[Tensor, Tensor, tuple[np.ndarray, ...]]:
        """`recall` and `follow`, from the `state` of `Agent.predict` and to the next one, less its actions.

        A state is (carried,) for a policy that keeps its place, then (steps, memory, actions) for a history.
        """
        count, kept = len(rows), tuple[np.ndarray, ...]()
        zeros = torch.zeros(count, dtype=torch.long, device=rows.device)
        if state is not None and (self.timed or self.history is not None) and len(state[0]) != count:
            raise ValueError(f"state is of {len(state[0])} episodes, but there are {count} observations")
        if self.history is not None:
            blank = np.zeros((count, *self.history.shape)), np.zeros((count, len(self.actions.first)))
            memory, executed = (torch.tensor(part).to(rows) for part in (state or blank)[-2:])
            steps = zeros if state is None else _restart(state[-3], episode_start).to(rows.device)
            rows, memory = self.recall(rows, steps, memory, executed.reshape(count, -1))
            kept = (steps + 1).cpu().numpy(), memory.cpu().numpy()
        if not self.timed:
            return rows, zeros, kept
        carried = zeros if state is None else _restart(state[0], episode_start).to(rows.device)
        places, carried = self.follow(rows, carried)
        return rows, places, (carried.cpu().numpy(), *kept)


def _restart(carried: np.ndarray, episode_start: np.ndarray | None) -> Tensor:
    """`carried`, with zeros for the episodes that start."""
    carried = np.array(carried)
    if episode_start is not None:
        carried[np.broadcast_to(episode_start, len(carried)).astype(bool)] = 0
    return torch.from_numpy(carried)
