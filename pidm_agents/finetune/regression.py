"""Supervised training of a model's networks, before reinforcement learning takes them over."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

BATCH = 256
RATE = 3e-3


def minimise(network: nn.Module, loss: Callable[[Tensor], Tensor], rows: int, updates: int) -> None:
    """Adam on ``loss(indices)`` for random batches of `rows` rows, at a rate that falls to zero."""
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    for update, batch in enumerate(torch.randint(rows, (updates, BATCH))):
        optimiser.param_groups[0]["lr"] = RATE * min((update + 1) / 20, 1 - update / updates)
        loss(batch).backward()
        optimiser.step()
        optimiser.zero_grad()


def regress(network: nn.Sequential, inputs: Tensor, targets: Tensor, updates: int) -> None:
    """Least squares for one output, in whatever units the `targets` have."""
    mean, spread = targets.mean(), safe_std(targets)
    standard = (targets - mean) / spread
    rescale(network, 1 / spread, -mean / spread)
    minimise(
        network, lambda i: (network(inputs[i])[:, 0] - standard[i]).square().mean(), len(inputs), updates
    )
    rescale(network, spread, mean)


def safe_std(values: Tensor) -> Tensor:
    """A standard deviation for each column that is safe to divide by."""
    spread = torch.maximum(values.std(0, correction=0), 0.01 * values.abs().mean(0))
    return torch.where(spread > 0, spread, 1.0)


@torch.no_grad()
def rescale(network: nn.Sequential, factor: Tensor, offset: Tensor) -> None:
    """Have the last layer give ``factor * output + offset``."""
    weight, bias = network[-1].parameters()
    weight.mul_(factor.reshape(-1, 1))
    bias.mul_(factor).add_(offset)
