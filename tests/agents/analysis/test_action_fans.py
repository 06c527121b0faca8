from types import SimpleNamespace

import numpy as np
from pytest import approx

from pidm_agents.analysis.action_fans import DIRECTIONS, action_fans
from pidm_agents.analysis.action_variance import action_variance
from pidm_agents.analysis.transitions import Transitions
from pidm_agents.data.demonstrations import Demonstrations


def fans_of(demos, inverse_action):
    data = Transitions.of(demos)
    agent = SimpleNamespace(inverse_action=inverse_action)
    return action_fans(agent, data, action_variance(data, 40), (0, 1), clusters=20)


def test_an_idm_that_returns_the_displacement_has_one_fan_everywhere(cursor):
    demos = cursor()
    fans = fans_of(demos, lambda states, futures: futures - states)
    reach = np.sqrt(2 * np.square(np.diff(demos.observations, axis=1)).mean(axis=(0, 1)))
    assert fans.actions == approx(np.broadcast_to(DIRECTIONS * reach, (20, 8, 2)), abs=1e-4)
    assert fans.summary() == "Pearson undefined, Spearman undefined"


def test_fans_that_open_where_the_demonstrator_hesitates_correlate_with_delta():
    rng = np.random.default_rng(0)
    states = rng.uniform(0, 10, (1500, 2))
    actions = 0.1 * states[:, :1] * rng.normal(size=(1500, 2))
    demos = Demonstrations.from_arrays(np.stack([states, states + actions], axis=1), actions[:, None])
    assert fans_of(demos, lambda s, future: s[:, :1] * (future - s)).correlations()["pearson"] > 0.9
    assert fans_of(demos, lambda s, future: (10 - s[:, :1]) * (future - s)).correlations()["spearman"] < -0.9
