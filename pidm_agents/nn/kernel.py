"""Kernel regression with a learned metric: the mean of a Gaussian process.

Without noise it goes through every demonstrated point, and is as smooth as it can be between them.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.nn.settings import NetworkSettings
from pidm_agents.nn.training import Adam

CENTRES = 1500  # with more states, those furthest apart stand for the rest
SUBSET = 400  # states in each update of the metric
RATE = 0.1  # Adam's first, for the metric
FLOOR = 1e-6  # the least noise, as a share of the signal's variance
TREND = 0.1  # at first
ROUNDS = 3  # of finding which saturated targets may be passed


def similarity(first: Tensor, second: Tensor, trend: Tensor | float) -> Tensor:
    """The Cauchy kernel between two sets of rows, plus `trend` of the linear one, to extrapolate."""
    products = first @ second.T
    squares = first.square().sum(dim=1, keepdim=True) + second.square().sum(dim=1) - 2 * products
    return 2 / (2 + squares) + trend * products


class Metric:
    """A linear map of the states, and a noise, under which the targets are likely.

    Each `update` is a step of Adam on the marginal likelihood of a random subset.
    """

    def __init__(self, states: Tensor, targets: Tensor, updates: int) -> None:
        self.states, self.targets, self.updates, self.taken = states, targets, updates, 0
        # A target that never changes, as for an action that is never chosen, is likeliest with no noise.
        varies = (targets != targets[0]).any(dim=0)
        self.varying = targets[:, varies | ~varies.any()]
        self.eye = torch.eye(states.shape[1]).to(states)
        self.mixing, self.log_scale, self.log_noise, self.log_trend = (
            nn.Parameter(torch.zeros_like(part))
            for part in (self.eye, self.eye[0], self.eye[0, 0], self.eye[0, :1])
        )
        parameters = [self.mixing, self.log_scale, self.log_noise, self.log_trend]
        self.optimizer = Adam(parameters, NetworkSettings(learning_rate=RATE), updates)

    @property
    def matrix(self) -> Tensor:
        """(features, features). At first, two standardised states lie about 1.4 apart."""
        root = math.sqrt(len(self.eye))
        return self.log_scale.exp()[:, None] * (self.eye + self.mixing / root) / root

    @property
    def noise(self) -> Tensor:
        """The noise variance, as a share of the signal's. It starts far off, so it learns fastest."""
        return 1e-3 * (3 * self.log_noise).exp() + FLOOR

    @property
    def trend(self) -> Tensor:
        """The weight of the linear kernel."""
        return TREND * (2 * self.log_trend).exp()

    def update(self) -> Tensor:
        """Take a step, and return the negative log likelihood, with each target's variance at its best."""
        rows = torch.randperm(len(self.states))[:SUBSET].to(self.states.device)
        mapped, targets = self.states[rows] @ self.matrix, self.varying[rows]
        gram = similarity(mapped, mapped, self.trend) + self.noise * torch.eye(len(rows)).to(mapped)
        with torch.no_grad():  # by hand, as the gradient through a factorisation costs several of them
            factor = torch.linalg.cholesky(gram)
            inverse = torch.cholesky_inverse(factor)
            weights = inverse @ targets
            variances = (weights * targets).mean(dim=0) + 1e-12
            slope = inverse - (weights / variances) @ weights.T / targets.shape[1]
        self.optimizer.zero_grad()
        gram.backward(slope / (2 * len(rows)))
        self.optimizer.step()
        self.taken += 1
        return variances.log().mean() / 2 + factor.diagonal().log().mean()


class KernelRegression(BufferModule):
    """Answers with a weighted sum of the similarities to its centres."""

    metric: Tensor  # (features, features)
    trend: Tensor
    centres: Tensor  # (M, features)
    weights: Tensor  # (2, M, outputs): their sum has the digits that float32 lacks

    def __init__(self) -> None:
        super().__init__("metric", "trend", "centres", "weights")

    @torch.no_grad()
    def fit(self, metric: Metric, states: Tensor, groups: Sequence[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Each group is some outputs: (N, width) targets, an (N,) mask of the known rows, and the sides.

        A side of 1 or -1 makes a target only a lower or an upper bound, as an action at its limit is. The
        `metric` took those for flat, so as far as the first group has them, the linear kernel is put back.
        """
        self.keep(metric=metric.matrix, trend=metric.trend + groups[0][2].abs().double().mean() ** 2)
        mapped = states @ self.metric.double()
        chosen = furthest_apart(mapped.float(), CENTRES)
        self.keep(centres=states[chosen])
        centres, eye = self._double[1], torch.eye(len(chosen)).to(states)
        factor = torch.linalg.cholesky(similarity(centres, centres, self.trend) + FLOOR / 100 * eye)
        basis = torch.linalg.solve_triangular(factor, similarity(centres, mapped, self.trend), upper=False).T
        gram = basis.T @ basis + metric.noise * eye

        def solve(targets: Tensor, used: Tensor) -> Tensor:
            left = basis[~used]
            wanted = basis.T @ (targets * used[:, None])
            return torch.cholesky_solve(wanted, torch.linalg.cholesky(gram - left.T @ left))

        solved = []
        for targets, known, sides in groups:
            solved.append(found := solve(targets, known))
            for column in sides.any(dim=0).nonzero():
                for _ in range(ROUNDS):
                    passed = (basis @ found[:, column] - targets[:, column]) * sides[:, column] > 0
                    found[:, column] = solve(targets[:, column], known & ~passed[:, 0])
        weights = torch.linalg.solve_triangular(factor.T, torch.cat(solved, dim=1), upper=True)
        self.keep(weights=torch.stack([weights.float(), (weights - weights.float()).float()]))

    @derived
    def _double(self) -> tuple[Tensor, Tensor]:
        metric = self.metric.double()
        return metric, self.centres.double() @ metric

    @derived
    def _weights(self) -> Tensor:
        return self.weights.double().sum(dim=0)

    def forward(self, states: Tensor) -> Tensor:
        """(N, features) to (N, outputs)."""
        metric, centres = self._double
        return (similarity(states.double() @ metric, centres, self.trend.double()) @ self._weights).float()


def furthest_apart(points: Tensor, count: int) -> Tensor:
    """Up to `count` rows, each the furthest from those before it."""
    if len(points) <= count:
        return torch.arange(len(points), device=points.device)
    norms, gaps, rows = points.square().sum(dim=1), torch.full_like(points[:, 0], torch.inf), [0]
    for _ in range(count - 1):
        gaps = torch.minimum(gaps, torch.addmv(norms + norms[rows[-1]], points, points[rows[-1]], alpha=-2))
        rows.append(int(gaps.argmax()))
    return torch.tensor(rows, device=points.device).unique()
