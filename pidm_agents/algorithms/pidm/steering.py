"""Steering: from a predicted future to the *request*, which is what the IDM is asked to deliver.

Seen from the agent, the paper's future is the demonstrator's step plus the gap to the anchor. Closing that
gap leads back to the demonstration, but an IDM can only close the part of it that actions move.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pidm_agents.algorithms.pidm.control import controlled_directions
from pidm_agents.algorithms.pidm.parts import Horizon, Prediction, Shared, TrainingData
from pidm_agents.base.buffers import BufferModule
from pidm_agents.core.policy import Inputs
from pidm_agents.data.dataset import spread_out


class Steering(BufferModule):
    """Requests a displacement that closes the whole gap, as in the paper, times ``steering_gain``."""

    # The part of the gap that the request closes. It spans a history's features only in version 1 files.
    projector: Tensor

    def __init__(self, shared: Shared, *names: str) -> None:
        super().__init__("projector", *names)
        self.shared = shared

    def directions(self, data: TrainingData) -> np.ndarray:
        """The projector onto the directions in which to steer."""
        return np.eye(len(self.shared.features.source))

    def fit(self, data: TrainingData) -> None:
        """Fit the projector."""
        self.keep(projector=self.directions(data) * self.shared.settings.steering_gain)

    def displacement(self, states: Tensor, prediction: Prediction, horizon: Horizon) -> Tensor:
        """The future to aim for, minus `states`: the demonstrator's step, plus a way back to the anchor."""
        shared = self.shared
        step, gap = prediction.step, prediction.anchor - states
        if spare := shared.features.width - len(self.projector):
            displacement = step + functional.pad(gap[:, :-spare] @ self.projector, (0, spare))
        else:
            displacement = torch.addmm(step, gap, self.projector)
        displacement = shared.features.without_past(displacement)
        return shared.horizons.limit(displacement, horizon) if shared.settings.limit_future else displacement

    def forward(self, inputs: Inputs, prediction: Prediction, horizon: Horizon) -> Tensor:
        """The request for a predicted future."""
        return self.displacement(inputs.features, prediction, horizon)

    def demonstrated(self, rows: Tensor, displacement: Tensor, horizon: Horizon) -> Tensor:
        """The request at `rows` of the training data, from which the state moves on by `displacement`."""
        return displacement

    def between(self, now: Inputs, later: Inputs) -> Tensor:
        """The request for a future that is given."""
        return self.shared.features.without_past(later.features - now.features)


class ControllableSteering(Steering):
    """Closes the gap only in the directions in which actions move the state."""

    def directions(self, data: TrainingData) -> np.ndarray:
        dataset, features = data.dataset, self.shared.features
        states = data.states[:, : len(features.source)]
        rows = spread_out(np.flatnonzero(dataset.acted & dataset.has_future), 20_000)
        moves = states[dataset.ahead(rows, int(self.shared.horizons.k[0]))] - states[rows]
        moves = moves * (features.moving & features.continuous)[: states.shape[1]]
        return controlled_directions(
            *(x.double().cpu().numpy() for x in (states[rows], data.targets[rows], moves))
        )


class NoSteering(Steering):
    """Requests the demonstrator's step alone."""

    def directions(self, data: TrainingData) -> np.ndarray:
        return np.zeros_like(super().directions(data))
