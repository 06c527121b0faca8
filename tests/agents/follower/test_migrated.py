"""Followers that release 0.2.0 stored do their tasks. Only the one with a switch holds its demonstrations."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from robots import FETCH, drive, servo, visits
from tabletop import Carry

from pidm_agents import evaluate, load_agent


def stored(name):
    return load_agent(Path(__file__).parents[1] / f"fixtures/version2/followers/{name}.pidm")


@pytest.mark.parametrize("side", [0, 1])
def test_one_that_waits_for_either_of_two_lamps(side):
    def move(step, seen, target):
        return np.r_[(step >= 70) * np.eye(2)[side], servo(0.3)(step, seen[2:], target)]

    path, _ = drive(stored("flags"), np.zeros(4), move, 120)
    assert path[[70, -1], 2:] == pytest.approx(np.array([(1, 0), (1, 2 * side - 1)]), abs=0.02)


def test_one_that_reaches_to_where_a_thing_lies():
    def move(step, seen, target):
        return np.r_[seen[:4] + 0.4 * (target - seen[:4]), 0.4 * (target - seen[:4]), seen[8:]]

    path, _ = drive(stored("scene"), np.r_[np.zeros(8), 24, 0.45, 0.95], move, 100)
    assert visits(path[:, :4], [(1.4, -0.025, 0.05, 0.5)], 0.01)


def test_one_of_velocities():
    path, _ = drive(stored("velocities"), [0.05] * 3, lambda _, pose, speed: pose + 0.04 * speed, 260)
    assert visits(path, FETCH[1:], 0.15)


def test_one_whose_targets_wrap():
    def move(step, pose, target):
        return (pose + 0.3 * ((target - pose + 2048) % 4096 - 2048)) % 4096

    path, _ = drive(stored("wrapping"), (0.82 * 4096, 0.3 * 4096), move, 120)
    assert path[-1] / 4096 == pytest.approx((0.2, 0.6), abs=0.01)


def test_one_with_a_gripper_of_two_values():
    path, sent = drive(stored("switch"), FETCH[0], servo(0.3), 240)
    assert set(sent[:, 2]) == {0, 1}
    assert visits(path, FETCH[1:], 0.2)


def test_one_whose_actions_are_the_hands_targets():
    class Aimed(gym.ActionWrapper):
        action_space = gym.spaces.Box(-2, 2, (4,))

        def action(self, action):
            return np.r_[np.clip((action[:3] - self.unwrapped.state[1:4]) / 0.06, -1, 1), action[3]]

    assert evaluate(stored("targets"), lambda: Aimed(Carry()), 4, seed=5).success_rate == 1
