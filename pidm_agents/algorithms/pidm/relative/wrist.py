"""Turning a hand that has an angle along with its course."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pidm_agents.data.dataset import Dataset
from pidm_agents.preprocess.buffers import BufferModule
from pidm_agents.scene.hand import Hand, Responses
from pidm_agents.scene.syntax import Angle

GAIN = 0.5  # the share of the wrist's error to close a step, if it has no inertia
TOLERANCE = 0.15  # radians: a larger error slows the pace, as a gap of the usual tolerance does


class Wrist(BufferModule):
    """Keeps the hand's angle at the demonstrator's, plus the course's turn about the last axis.

    Only a demonstration that turns the wrist shows which action does that. Else this changes nothing.
    """

    angles: Tensor  # (rows, 1) as demonstrated, in radians
    spread: Tensor  # (2, action width) from the error and from the turn to actions

    def __init__(self, angle: Angle) -> None:
        super().__init__("angles", "spread")
        self.column, self.unit = angle.columns[0], 2 * np.pi / angle.period

    def fit(self, dataset: Dataset, hand: Hand, rows: np.ndarray) -> None:
        """`rows` are those of `dataset` that the courses have."""
        angles = np.unwrap(dataset.observations[:, [self.column]].astype(float) * self.unit, axis=0)
        angles -= angles[dataset.first] - dataset.observations[dataset.first][:, [self.column]] * self.unit
        others = dataset.actions * ~hand.gains.any(axis=1)
        model = Responses(replace(dataset, observations=angles, actions=others)).hand((0,))
        spread = np.zeros((2, others.shape[1]))
        if model and model.explained > 0.5:
            spread[int(model.absolute)] = model.spread[0] * (
                1 if model.absolute else GAIN * (1 - model.inertia)
            )
        self.keep(angles=angles[rows], spread=spread)

    def forward(self, observation: Tensor, rows: Tensor, turn: Tensor) -> tuple[Tensor, Tensor]:
        """What to add to the actions for (N, 1) turns, and the error in units of its tolerance."""
        error = self.angles.index_select(0, rows) + turn - observation[:, self.column, None] * self.unit
        error = error - (error / (2 * np.pi)).round() * (2 * np.pi)
        return torch.cat(
            [error, turn], dim=1
        ) @ self.spread, error.abs() * self.spread.abs().max().sign() / TOLERANCE
