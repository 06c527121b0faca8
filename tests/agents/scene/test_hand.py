"""The fitted model of how actions move and turn a hand."""

import numpy as np
import pytest
import robots
from scipy.spatial.transform import Rotation
from six_joint_arm import FOLLOW, SixJointArm, demonstrate

from pidm_agents.data.dataset import Dataset
from pidm_agents.scene.hand import hand_of, turn_of
from pidm_agents.scene.syntax import Angle

HAND = (0, 1, 2)


def table(observations, actions):
    demos = robots.as_demos([(observations, actions)])
    return Dataset.of(demos, robots.box(observations.shape[1]), robots.box(actions.shape[1]))


def wandering(rng, width):
    return np.repeat(rng.uniform(-1, 1, (12, width)), 12, axis=0)


def speeds(actions, gain):
    """Of a hand with an inertia of 0.5, before the first action and after each."""
    return robots.served(gain * actions, np.zeros(actions.shape[1]), 0.5)


def posed(actions, kind="wxyz"):
    """A hand that points down. Six actions move and turn it, and it tilts as it moves."""
    moves, poses = speeds(actions[:, :3], 0.01), [Rotation.from_euler("x", 3.1)]
    for turn in (speeds(actions[:, 3:6], 0.1) + 0.1 * moves[:, [1, 0, 2]] * [1, -1, 0])[1:]:
        poses.append(Rotation.from_rotvec(turn) * poses[-1])
    poses = Rotation.concatenate(poses)
    turned = poses.as_rotvec() if kind == "rotvec" else np.roll(poses.as_quat(), kind == "wxyz", axis=1)
    return table(np.c_[moves.cumsum(axis=0), turned], actions), Angle((*range(3, 3 + turned.shape[1]),), kind)


@pytest.mark.parametrize("kind", ["wxyz", "xyzw", "rotvec"])
@pytest.mark.parametrize("used", [(1, 1, 1), (0.02, 0.02, 0.02), (0, 0, 0.3)])
def test_three_actions_turn_the_hand_about_the_worlds_axes(rng, kind, used):
    actions = wandering(rng, 7) * [1, 1, 1, *used, 1]
    actions[:, 6] = np.sign(actions[:, 6])
    dataset, angle = posed(actions, kind)
    turn = turn_of(dataset, angle, hand_of(dataset, HAND))
    assert turn.gains == pytest.approx(0.1 * np.eye(7)[:, 3:6], rel=0.1)
    assert (turn.inertia, turn.absolute) == (0.5, False)


def test_a_quaternion_that_drops_out_still_shows_the_turn(rng):
    dataset, angle = posed(wandering(rng, 6))
    dataset.observations[[0, 40, 41, 42], 3:] = 0
    turn = turn_of(dataset, angle, hand_of(dataset, HAND))
    assert turn.gains == pytest.approx(0.1 * np.eye(6)[:, 3:], rel=0.1)


def test_a_gripper_does_not_turn_a_hand_that_only_tilts_as_it_moves(rng):
    actions = wandering(rng, 7) * [1, 1, 1, 0, 0, 0, 0]
    actions[:, 6] = np.sign(actions[:, 0])
    dataset, angle = posed(actions)
    assert turn_of(dataset, angle, hand_of(dataset, HAND)) is None


@pytest.mark.parametrize("absolute", [False, True])
def test_one_angle_in_degrees_is_turned_by_a_velocity_or_a_target(rng, absolute):
    actions = wandering(rng, 4)
    wrist = speeds(actions[:, 3:], 10).cumsum(axis=0)
    if absolute:
        actions[:, 3:] = wrist[1:]
        wrist = robots.served(wrist[1:], [0])
    dataset = table(np.c_[speeds(actions[:, :3], 0.01).cumsum(axis=0), (wrist + 180) % 360 - 180], actions)
    turn = turn_of(dataset, Angle((3,), period=360), hand_of(dataset, HAND))
    assert turn.absolute == absolute
    assert turn.gains[:, 0] == pytest.approx([0, 0, 0, np.radians(1 if absolute else 10)], rel=0.05)


def test_an_axis_that_was_never_asked_to_move_takes_its_place_in_the_row(rng):
    hand = hand_of(posed(wandering(rng, 7) * [1, 0, 1, 0, 0, 0, 1])[0], HAND)
    assert hand.gains == pytest.approx(0.01 * np.eye(7)[:, :3], rel=0.01)


def test_steps_against_an_obstacle_do_not_lower_the_gain(rng):
    actions = wandering(rng, 3)
    moves = speeds(actions, 0.01)
    moves[90:] *= 0.2
    assert hand_of(table(moves.cumsum(axis=0), actions), HAND).gains == pytest.approx(
        0.01 * np.eye(3), rel=0.05
    )


@pytest.mark.parametrize("unit", [1, 1000])
def test_the_steady_offset_of_a_servo_is_fitted(rng, unit):
    targets, sag = 0.5 + 0.004 * wandering(rng, 3).cumsum(axis=0), np.array([0.005, 0, -0.03])
    hand = hand_of(table(unit * robots.served(targets + sag, targets[0] + sag), unit * targets), HAND)
    assert hand.absolute and hand.gains.tolist() == np.eye(3).tolist()
    assert hand.bias / unit == pytest.approx(sag, abs=1e-4)
    assert hand.drive == pytest.approx(0.4, abs=0.01)


def test_a_gripper_that_rests_at_zero_hides_no_turn():
    shown = demonstrate(SixJointArm(control="hand", sees_hand=True, flat=True))[0]
    data = table(shown.observations[:, 7:14], shown.actions)
    turn = turn_of(data, Angle((3, 4, 5, 6), "wxyz"), hand_of(data, HAND))
    assert turn.gains == pytest.approx(FOLLOW * np.eye(7)[:, 3:6], abs=0.01)
