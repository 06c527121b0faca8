from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from toys import to_origin

from pidm_agents.analysis.latching import measure_latching


class Guide:
    def reset(self, rng):
        pass

    def act(self, observation, info, deterministic=False):
        return to_origin(observation)


class Blend:
    """A share of its last action, and the rest the expert's, plus an offset."""

    policy = SimpleNamespace(history=True)

    def __init__(self, share, offset=0.0):
        self.share, self.offset = share, offset

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        fresh = np.array([to_origin(row) for row in observation]) + self.offset
        action = fresh if state is None else self.share * state[-1] + (1 - self.share) * fresh
        return action, (action,)


def make():
    env = gym.make("Cursor-v0")
    env.unwrapped.experts = {"expert": Guide}
    return env


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_latching_is_the_share_of_the_last_action(share):
    assert measure_latching(Blend(share), make).latching == pytest.approx(share, abs=0.025)


def test_the_error_is_squared_and_on_the_learners_own_states():
    np.testing.assert_allclose(measure_latching(Blend(0, 0.1), make).error, np.full(25, 0.02), atol=1e-6)
