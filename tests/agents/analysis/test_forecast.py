from dataclasses import replace

import numpy as np
import pytest

from pidm_agents.analysis.forecast import forecast
from pidm_agents.data.demonstrations import Demonstrations


@pytest.mark.parametrize("episodes", [1, 12])
def test_it_pays_when_the_hand_is_unsteady_and_actions_reach_every_future(cursor, episodes):
    found = forecast(cursor(episodes))
    assert found.pays
    assert found.bias < 1e-6 < found.predictor_error
    assert "is likely" in str(found)


def test_phases_are_found_when_none_are_named(maze_demos):
    found = forecast(maze_demos)
    assert found == forecast(maze_demos, match_on=range(4, 32, 3)) and found.pays
    assert found.bias < 1e-6 < 0.1 < forecast(maze_demos, match_on=()).bias


def test_it_does_not_pay_when_the_state_already_tells_the_action(cursor):
    found = forecast(cursor(wobble=0))
    assert not found.pays
    assert "says little more" in str(found)


def test_bias_falls_with_more_episodes_where_actions_cannot_move_every_coordinate():
    rng = np.random.default_rng(0)
    pushes, states = rng.normal(size=(60, 100)), np.zeros((60, 101, 2))
    for t in range(100):  # a damped spring: a push changes the speed alone
        x, speed = states[:, t].T
        states[:, t + 1] = np.c_[x + 0.1 * speed, 0.9 * speed - 0.1 * x + pushes[:, t]]
    demos = Demonstrations.from_arrays(states, pushes)
    few, many = forecast(demos[:1]), forecast(demos)
    assert not few.pays
    assert "bias cancels" in str(few)
    assert many.pays
    assert many.bias < few.bias / 10


def test_a_context_that_no_other_episode_shares_is_bias(cursor):
    rng = np.random.default_rng(0)
    episodes = [
        replace(e, observations=np.c_[e.observations, np.tile(rng.normal(size=3), (81, 1))])
        for e in cursor(4)
    ]
    assert not forecast(Demonstrations(episodes)).pays


def test_demonstrations_in_which_nothing_changes():
    found = forecast(Demonstrations.from_arrays([np.ones((41, 2))], [np.zeros(40)]))
    assert (found.delta, found.bias, found.pays) == (0, 0, False)


def test_a_few_steps_are_refused(cursor):
    with pytest.raises(ValueError, match="too few to hold any out"):
        forecast(cursor(1, 9))
