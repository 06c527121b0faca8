"""A state predictor for PIDM. It keeps to torch's operations, so it is saved and exported with the agent."""

import torch
from torch import Tensor

from pidm_agents.algorithms.pidm import NearestPredictor, Prediction, Shared
from pidm_agents.core.policy import Inputs
from pidm_agents.data.dataset import Dataset


class KernelPredictor(NearestPredictor):
    """What followed the ``neighbors`` nearest states, weighted by a Gaussian of their distance."""

    bandwidth: Tensor  # the length of a usual step

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared, "bandwidth")
        self.count = shared.settings.neighbors

    def fit(self, dataset: Dataset, states: Tensor) -> None:
        super().fit(dataset, states)
        steps = self.states[self.searched + 1] - self.states[self.searched]
        self.keep(bandwidth=steps.norm(dim=1).mean().clamp_min(1e-6))

    def forward(self, inputs: Inputs, anchors: Tensor, horizon: Tensor | int) -> Prediction:
        near = self.states[anchors]  # (batch, neighbors, features)
        later = self.states[
            torch.minimum(anchors + self.shared.horizons.k[horizon, None], self.last[anchors])
        ]
        gaps = (near - inputs.features[:, None]) / self.bandwidth
        weights = (-gaps.square().sum(dim=2, keepdim=True) / 2).softmax(dim=1)
        return Prediction(anchor=(weights * near).sum(dim=1), step=(weights * (later - near)).sum(dim=1))
