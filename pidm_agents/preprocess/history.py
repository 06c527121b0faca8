"""What an agent remembers of the episode so far.

A history has no weights to learn. It turns the past into extra observation columns, so every agent can
take one and still train on shuffled single steps. `History.advance` serves training and `predict` alike.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pidm_agents.data.dataset import Dataset
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.buffers import BufferModule
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.settings import Settings

TIMESCALES = (1, 4, 16, 64, float("inf"))  # steps that each running mean of a whole episode spans
MIXTURES = 32  # random mixtures of a step's numbers, whose means also record what occurred together


class History(BufferModule):
    """The memory of a batch of episodes, as one (episodes, slots, numbers) tensor.

    A *step* is an observation's features, the executed action that led to it, and a 1 that tells it
    from padding. ``history=n`` keeps the last n steps. ``history="all"`` keeps the first step and
    running means of the steps over `TIMESCALES`, of which the last spans the whole episode.
    """

    mixing: Tensor  # (step width, MIXTURES)

    def __init__(self, features: int, actions: int, settings: Settings) -> None:
        super().__init__("mixing")
        self.length: int | Literal["all"] = settings.history
        self.stride, self.features = settings.history_stride, features
        self.actions = actions if settings.history_actions else 0
        step = features + self.actions + 1
        if self.length == "all":
            self.keep(mixing=np.random.default_rng(0).normal(size=(step, MIXTURES)) / step**0.5)
            self.shape = (len(TIMESCALES) + 1, step + MIXTURES)
        else:
            self.shape = ((self.length - 1) * self.stride + 1, step)

    def initial_state(self, batch: int) -> dict[str, Tensor]:
        """No steps so far, and an empty memory."""
        steps = self.mixing.new_zeros(batch, dtype=torch.long)
        return {"steps": steps, "memory": self.mixing.new_zeros(batch, *self.shape)}

    def advance(self, memory: Tensor, states: Tensor, led_by: Tensor, steps: Tensor) -> Tensor:
        """The memory after seeing `states`. Where `steps` is 0, `memory` and `led_by` are ignored."""
        going = (steps > 0)[:, None]
        step = torch.cat([states, led_by[:, : self.actions] * going, torch.ones_like(states[:, :1])], dim=1)
        memory = memory * going[:, None]
        if self.length != "all":
            return torch.cat([memory[:, 1:], step[:, None]], dim=1)
        step = torch.cat([step, (step @ self.mixing).relu()], dim=1)
        rates = torch.maximum(1 / step.new_tensor(TIMESCALES), 1 / (steps[:, None] + 1))
        return memory + torch.cat([rates, ~going], dim=1)[:, :, None] * (step[:, None] - memory)

    def columns(self, memory: Tensor, steps: Tensor) -> Tensor:
        """What a policy reads of the memory: (episodes, width)."""
        if self.length == "all":
            return torch.cat([memory.flatten(1), (steps[:, None] + 1.0).log()], dim=1)
        window = memory[:, :: self.stride].clone()
        if self.actions:  # n observations have n - 1 actions between them
            window[:, 0, self.features : -1] = 0
        return window.flatten(1)

    def extend(self, dataset: Dataset, features: Features, actions: ActionHead) -> Dataset:
        """`dataset` with the columns that each row had in its episode."""
        rows, executed = (
            torch.from_numpy(a).to(self.mixing.device) for a in (dataset.observations, dataset.actions)
        )
        states = features.present(rows)
        targets = actions.encode(executed) * torch.from_numpy(dataset.acted).to(states)[:, None]
        starts = np.unique(dataset.first)
        memory, width = states.new_zeros(len(starts), *self.shape), rows.shape[1]
        count = self.columns(memory, memory[:, 0, 0]).shape[1]
        extended = np.empty((len(dataset), width + count), np.float32)
        extended[:, :width] = dataset.observations
        for step in range(int((dataset.last - dataset.first).max()) + 1):
            running = starts + step <= dataset.last[starts]
            starts, memory = starts[running], memory[running]
            now, steps = starts + step, torch.full((len(starts),), step, device=states.device)
            memory = self.advance(memory, states[now], targets[now - 1], steps)
            extended[now, width:] = self.columns(memory, steps).cpu().numpy()
        return replace(dataset, observations=extended)
