"""What an agent remembers of the episode so far.

A history has no weights to learn. It turns the past into extra observation columns, so every agent can
take one and still train on shuffled single steps. `advance` moves on by a step, for `predict`.
`extend` gives the same columns for all recorded steps at once, so long episodes cost no more than short.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pidm_agents.base.buffers import BufferModule
from pidm_agents.data.dataset import Dataset
from pidm_agents.preprocess.actions import ActionHead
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
        step, memory = self._step(states, led_by, going), memory * going[:, None]
        if self.length != "all":
            return torch.cat([memory[:, 1:], step[:, None]], dim=1)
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
        counts = np.arange(len(dataset)) - dataset.first  # the steps before each row
        going = torch.from_numpy(counts > 0).to(rows.device)[:, None]
        step = self._step(states, targets.roll(1, 0), going).numpy(force=True)
        whole, width = self.length == "all", rows.shape[1]
        slots = _means(step, dataset.first) if whole else self._window(step, counts)
        size, count = step.shape[1], len(range(0, self.shape[0], 1 if whole else self.stride))
        extended = np.empty((len(dataset), width + count * size + whole), np.float32)
        extended[:, :width] = dataset.observations
        for slot, values in enumerate(slots):
            extended[:, width + slot * size :][:, :size] = values
        if whole:
            extended[:, -1] = np.log(counts + 1)
        elif self.actions:
            extended[:, width + self.features : width + size - 1] = 0
        return replace(dataset, observations=extended)

    def spread(self, columns: np.ndarray) -> np.ndarray:
        """The (width,) scale of each of the demonstrations' (N, width) history columns.

        A running mean goes by the spread of the steps that it averages. Its own is tiny while a demonstrator
        keeps its rhythm, so that one stumble would give inputs far outside any that a network has seen.
        """
        spread = columns.std(axis=0)
        if self.length == "all":  # the first slot is the latest step
            spread[:-1] = np.maximum(spread[:-1], np.tile(spread[: self.shape[1]], self.shape[0]))
        return spread

    def _step(self, states: Tensor, led_by: Tensor, going: Tensor) -> Tensor:
        step = torch.cat([states, led_by[:, : self.actions] * going, torch.ones_like(states[:, :1])], dim=1)
        return torch.cat([step, (step @ self.mixing).relu()], dim=1) if self.length == "all" else step

    def _window(self, step: np.ndarray, counts: np.ndarray) -> Iterator[np.ndarray]:
        """Each slot of the window at every row, the oldest first."""
        for lag in range(self.shape[0] - 1, -1, -self.stride):
            yield np.roll(step, lag, axis=0) * (counts >= lag)[:, None]


def _means(step: np.ndarray, first: np.ndarray) -> Iterator[np.ndarray]:
    """Each slot of a whole episode's memory at every row. `first` is the first row of each row's episode."""
    from scipy.signal import lfilter

    rows, totals = np.arange(len(step)), step.cumsum(axis=0, dtype=float)
    plain = (totals - totals[first] + step[first]) / (rows - first + 1)[:, None]
    for span in TIMESCALES[:-1]:
        # A mean is plain until it spans `span` steps, and decays from there. One filter runs over all the
        # episodes; what it has wrong at that point decays alike.
        decayed = lfilter([1 / span], [1, 1 / span - 1], step, axis=0)
        full = np.minimum(rows, first + int(span) - 1)
        yield decayed + (plain - decayed)[full] * ((1 - 1 / span) ** (rows - full))[:, None]
    yield plain
    yield step[first]
