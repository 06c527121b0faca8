import numpy as np
import pytest

from pidm_agents.data.demonstrations import Demonstrations


@pytest.fixture
def cursor():
    """Makes episodes of a simulated, unsteady hand that moves a point round a circle."""

    def make(episodes=12, steps=80, seed=0, wobble=0.4):
        rng = np.random.default_rng(seed)
        states, actions = np.zeros((episodes, steps + 1, 2)), np.zeros((episodes, steps, 2))
        states[:, 0] = rng.normal([10, 0], size=(episodes, 2))
        for t in range(steps):
            heading = states[:, t] @ [[0, 0.07], [-0.07, 0]]
            actions[:, t] = heading + wobble * rng.normal(size=(episodes, 2))
            states[:, t + 1] = states[:, t] + actions[:, t] + 0.1 * rng.normal(size=(episodes, 2))
        return Demonstrations.from_arrays(states, actions, np.ones((episodes, steps)))

    return make
