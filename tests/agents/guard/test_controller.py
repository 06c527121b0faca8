"""One run on a machine: easing in, holding still, and saying why."""

import logging

import gymnasium as gym
import numpy as np
import pytest
import robots
import tabletop

from pidm_agents import PIDM, Controller, NearestNeighbor, collect


@pytest.fixture(scope="module")
def agent():
    return robots.taught(robots.fetching(np.random.default_rng(0), 1))


def drive(controller, start, steps, share=0.4, sensed=lambda step, pose: pose):
    """The actions and the statuses of a run on servos."""
    pose, sent, said = np.float32(start), [], []
    for step in range(steps):
        sent.append(controller.act(sensed(step, pose)))
        said.append(controller.status)
        pose = np.float32(pose + share * (sent[-1] - pose))
    return np.array(sent), said


@pytest.mark.parametrize(("start", "share"), [((0, 0, 0), 0.4), ((0, 0, 0), 0.15), ((-1, 1.2, 1), 0.4)])
def test_it_eases_in_does_the_task_without_a_false_stop_and_then_stays(agent, start, share, caplog):
    caplog.set_level(logging.INFO, "pidm")
    controller = Controller(agent)
    sent, said = drive(controller, start, 500, share)
    assert abs(np.diff([start, *sent], axis=0)).max() < 0.15 and robots.visits(sent, robots.FETCH, 0.15)
    assert set(said) == {"", "the task is done"} and caplog.messages == [
        "PIDM holds still: the task is done."
    ]
    np.testing.assert_array_equal(controller.act(np.float32([0, 0, 0])), sent[-1])
    controller.reset()
    assert not controller.finished and robots.visits(
        drive(controller, (0, 0, 0), 100)[0], robots.FETCH[:2], 0.15
    )


@pytest.mark.parametrize(
    ("error", "reason"), [(np.nan, "a reading is wrong"), (-9999, "a reading is wrong"), (3, "it is lost")]
)
def test_it_keeps_its_last_targets_while_a_reading_is_off_and_then_goes_on(agent, error, reason, caplog):
    def sensed(step, pose):
        return pose + np.float32([0, error, 0]) if 20 <= step < 40 else pose

    sent, said = drive(Controller(agent), (0, 0, 0), 400, sensed=sensed)
    assert all(status.startswith(reason) for status in said[20:40]) and not said[40]
    assert not np.ptp(sent[19:40], axis=0).any() and robots.visits(sent, robots.FETCH, 0.15)
    assert len([line for line in caplog.messages if reason in line]) == 1


def test_a_wrong_first_reading_or_a_batch_is_an_error(agent):
    for seen, message in (([0, np.nan, 0], "NaN|finite"), ([[0, 0, 0]] * 2, "there are 2 observations")):
        with pytest.raises(ValueError, match=message):
            Controller(agent).act(np.float32(seen))


def test_speeds_fall_to_zero_when_it_gives_up():
    env = tabletop.Carry()
    controller, seen = Controller(PIDM(env, tabletop.carried()).learn(), tries=2), env.reset(seed=3)[0]
    for _ in range(600):
        action = controller.act(seen)
        seen = env.step(np.r_[action[:3], -1].astype(np.float32))[0]  # fingers that never close
    assert (
        controller.status == "it has given up after try 2" and not action[:3].any() and abs(action[3]) > 0.9
    )


def test_what_cannot_hold_still_is_refused(agent):
    env = gym.make("CartPole-v1")
    with pytest.raises(ValueError, match="needs Box actions"):
        Controller(NearestNeighbor(env, collect(env, lambda seen: int(seen[2] > 0))).learn())
    with pytest.raises(ValueError, match="tries must be"):
        Controller(agent, tries=0)
