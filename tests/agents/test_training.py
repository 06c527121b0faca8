import pytest
import torch

from pidm_agents.nn.settings import NetworkSettings
from pidm_agents.nn.training import Adam


def test_the_rate_falls_in_a_line_and_then_stays():
    """Under a constant gradient, each of Adam's steps is as long as its rate."""
    weight = torch.nn.Parameter(torch.zeros(1))
    settings = NetworkSettings(
        learning_rate=0.5, final_learning_rate=0.1, decay_fraction=0.5, max_grad_norm=2
    )
    optimizer, steps = Adam([weight], settings, updates=8), []
    for _ in range(6):
        optimizer.zero_grad()
        (-7 * weight).backward()
        before = weight.item()
        optimizer.step()
        steps.append(weight.item() - before)
    assert steps == pytest.approx([0.5, 0.4, 0.3, 0.2, 0.1, 0.1], abs=1e-5)
    assert weight.grad.item() == pytest.approx(-2)
