"""The follower's parts, each alone."""

from types import SimpleNamespace

import numpy as np
import pytest
import six_joint_arm as arm
import torch
from robots import legs, served, unlearned
from scipy.spatial.transform import Rotation

from pidm_agents import Robot
from pidm_agents.algorithms.pidm.follower.blending import blend
from pidm_agents.algorithms.pidm.follower.progress import Clock
from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings
from pidm_agents.scene.contacts import Contacts
from pidm_agents.scene.goals import WORLD, find_goals
from pidm_agents.scene.handling import Handling, sensor_delay, upright
from pidm_agents.scene.inverse_kinematics import joint_table, solver_step, wrist_room
from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.poses import Poses
from pidm_agents.scene.syntax import Angle, Point

TUNING, UP = FollowerSettings(), np.array([0, 0, 0.3])


def test_a_blend_moves_sideways_only_aloft_and_goes_higher_early():
    path = legs(((0, 0, 0), 0), (UP, 10), ((1, 0, 0.3), 20), ((1, 0, 0), 10))
    done = blend(path, TUNING.carry, True, TUNING)
    assert (np.diff(done, axis=0) >= 0).all()
    assert not done[0].any() and (done[-1] == 1).all()
    assert not done[:4, :, :2].any() and (done[30, :, :2] == 1).all()
    falling, rising = done[20, :, 2]
    assert (falling, rising) == (0, 1)


@pytest.fixture(scope="module")
def ramp():
    """The policy of three joints that rise by 1, 2 and 3 in 40 steps, and its demonstration."""
    targets = legs(((0, 0, 0), 0), ((1, 2, 3), 40), ((1, 2, 3), 10))
    poses = served(targets, (0, 0, 0))
    return unlearned([(poses, targets)], design="servo").learn().policy, poses, targets


def places(*values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


def test_the_reference_lies_between_its_rows_and_stops_at_the_last(ramp):
    policy, poses, targets = ramp
    row, last = policy.reference(places(20.25, 50))
    assert row.pose.numpy() == pytest.approx(np.array([0.75 * poses[20] + 0.25 * poses[21], poses[50]]))
    assert row.step.numpy() == pytest.approx(np.array([poses[21] - poses[20], [0, 0, 0]]), abs=1e-6)
    assert row.action[0].numpy() == pytest.approx(0.75 * targets[20] + 0.25 * targets[21])
    assert last.tolist() == [[50], [50]]


@pytest.mark.parametrize("shift", [0, 0.1])
def test_the_response_is_the_recorded_target_plus_the_shift(ramp, shift):
    policy, poses, targets = ramp
    row, zeros = policy.reference(places(20))[0], torch.zeros(1, 3)
    aim, now = (zeros + shift, zeros), (zeros + shift, row.velocity, zeros)
    actions, expected, _ = policy.response(row, torch.ones(1, 1), aim, now, torch.tensor([[True]]))
    assert actions[0].numpy() == pytest.approx(targets[20] + shift, abs=0.01)
    assert expected[0].numpy() == pytest.approx(poses[21] + shift, abs=1e-3)


def test_progress_fades_an_offset_no_faster_than_the_joints_went(ramp):
    progress, offset = ramp[0].progress, torch.tensor([[1.0, 0, 0]])
    clock, lefts = Clock(*places(0, 1, -1, 0)[:, None]), [1.0]
    for _ in range(100):
        clock, left, change = progress.ease(clock, offset)
        assert left[0, 0].item() == pytest.approx(lefts[-1] + change[0, 0].item(), abs=1e-5)
        lefts.append(float(left[0, 0]))
    assert lefts[-1] == 0
    assert -1.4 * progress.speeds[0] < np.diff(lefts).min() and np.diff(lefts).max() < 1e-5


@pytest.mark.parametrize(("alarm", "expected"), [(0, [11, 12, 13]), (0.34, [11, 12, 3]), (1, [3, 3, 3])])
def test_progress_goes_back_once_an_alarm_adds_up(ramp, alarm, expected):
    clock, one, zeros, found = places(10, 1, 1, 0).T, torch.ones(1, 1), torch.zeros(1, 3), []
    warped = SimpleNamespace(pace=one, alarm=alarm * one, goto=3 * one, shift=zeros, deviation=zeros)
    for _ in expected:
        clock = ramp[0].progress.advance(Clock(*clock.split(1, dim=1)), warped, one, zeros, places(50))
        found.append(clock[0, 0].item())
    assert found == expected


@pytest.fixture(scope="module")
def kinematics(urdf):
    return Kinematics(Robot(urdf, tuple(range(6)), "radians", grip=(0, 0, arm.TOOL), length_unit="m"))


def solved(kinematics, place, turn):
    """The joints after each of 60 steps from the home pose, and their `joint_table`."""
    table = joint_table(kinematics, arm.HOME[None], np.repeat([0.02, 0.1], 3), TUNING.margin)
    weights = [2.0] * 3 + [TUNING.orientation] * 3 + [TUNING.damping, TUNING.posture]
    given = [torch.tensor(it).float() for it in (table, weights, arm.HOME[None])]
    shifts, wanted = [torch.zeros(1, 6)], torch.tensor(np.c_[turn.as_matrix(), place]).float()[None, None]
    for _ in range(60):
        shifts.append(solver_step(kinematics, *given, shifts[-1], wanted)[0])
    return arm.HOME + torch.cat(shifts).numpy(), table


def test_the_solver_comes_to_a_pose_at_the_joints_speeds(kinematics):
    place, turn = np.array([0.25, 0.2, 0.05]), Rotation.from_euler("xz", [0.3, 1]) * arm.DOWN
    angles, table = solved(kinematics, place, turn)
    found, facing, _ = arm.forward(angles[-1])
    assert found == pytest.approx(place, abs=1e-3)
    assert (facing * turn.inv()).magnitude() < 0.01
    assert (abs(np.diff(angles, axis=0)) <= 1.001 * table[2]).all()


def test_the_solver_gives_up_the_orientation_and_not_the_place_at_a_limit(kinematics):
    place = np.array([0.2, -0.2, 0.1])
    angles, _ = solved(kinematics, place, Rotation.from_euler("z", 2.6) * arm.DOWN)
    assert arm.forward(angles[-1])[0] == pytest.approx(place, abs=5e-3)
    assert (abs(angles) < arm.LIMITS + 0.05).all() and (abs(angles[-1]) < arm.LIMITS).all()


def test_the_wrists_room_is_in_the_hands_heading(kinematics):
    angles = np.r_[arm.HOME[:5], 1.0]
    low, high, *slopes = wrist_room(kinematics, angles[None], np.eye(3), 0.1)[0, 0]
    assert (low, high) == pytest.approx((-1.9, 3.9), abs=1e-4)  # the wrist's axis points down
    assert slopes == pytest.approx([0, 1 / arm.forward(angles)[0][0], 0], abs=1e-4)  # the base turns it too


def test_poses_are_read_from_every_kind_of_orientation():
    turn, place = Rotation.from_euler("z", 0.7), [1, 2, 3]
    forms = {"xyzw": turn.as_quat(), "wxyz": -2 * np.roll(turn.as_quat(), 1), "rotvec": turn.as_rotvec()}
    for kind, values in (forms | {"angle": [0.7]}).items():
        points = [Point((0, 1)), Point((0, 1, 2), Angle(tuple(range(3, 3 + len(values))), kind))]
        poses = Poses(points, 1, 3 + len(values), None)(torch.tensor([[*place, *values]]).float())[0].numpy()
        assert poses[0] == pytest.approx(np.c_[np.eye(3), [1, 2, 0]])
        assert poses[1] == pytest.approx(np.c_[turn.as_matrix(), place], abs=1e-5)


def carried(start, end, *others):
    """(81, points, 3): a hand that holds an object from step 25 to step 60, and resting `others`."""
    start, end = np.array(start), np.array(end)
    stops = [((1, 1, 1), 0), (start + UP, 10), (start, 10), (start, 6), (start + UP, 10), (end + UP, 15)]
    hand = legs(*stops, (end, 10), (end, 5), (end + UP, 15))
    return np.stack([hand, hand[np.arange(81).clip(25, 60)], *(np.tile(it, (81, 1)) for it in others)], 1)


PATHS = carried((1, 0.5, 0.1), (0.4, 1, 0.1), (1.4, 1.2, 0.1), (0.4, 1, 0.05))


def test_a_carry_and_its_goal_are_found_in_any_unit():
    for unit in (1, 1000):
        demo = Contacts(PATHS * unit, unit)
        ((point, start, stop, hand),) = (vars(carry).values() for carry in demo.carries)
        assert (point, start, stop, hand) == (1, 25, 60, 0)
        assert (demo.goal(demo.carries[0]), demo.resting, demo.last_attempt()) == (3, [2, 3], 0)


def test_a_miss_is_no_part_of_the_last_attempt():
    missed = np.concatenate([PATHS[:26], PATHS[25:9:-1], PATHS[9:]])
    assert Contacts(missed, 1).last_attempt() == 42


def test_handling_finds_the_grasp_the_delay_and_which_way_is_up():
    poses = np.concatenate([np.tile(np.eye(3), (81, 4, 1, 1)), PATHS[..., None]], axis=3)
    demo = Handling(poses, 2.0 * np.isin(range(81), range(22, 63))[:, None], 1, 1)
    (carry,) = demo.carries
    assert (demo.grasp(carry), demo.from_above(0, carry.start), demo.push(carry)) == (22, True, None)
    assert np.flatnonzero(demo.held(carry))[[0, -1]].tolist() == [25, 66]
    late = np.concatenate([PATHS[:, :1], PATHS[(np.arange(81) - 2).clip(0), 1:]], axis=1)
    assert (sensor_delay([demo]), sensor_delay([Contacts(late, 1)])) == (0, 2)
    assert upright(Contacts(PATHS @ arm.Y_UP.as_matrix().T, 1)) @ [0, 1, 0] == pytest.approx([0, 0, 1])


@pytest.mark.parametrize(("count", "goal"), [(1, 2), (4, WORLD)])
def test_several_demonstrations_tell_a_fixed_place_from_a_point_near_it(count, goal, rng):
    starts, decoys = rng.uniform(-0.2, 0.2, (2, count, 3)) * [1, 1, 0] + [[[1, 0.3, 0.1]], [[0.4, 1, 0.1]]]
    demos = [Contacts(carried(a, (0.4, 1, 0.1), b), 1) for a, b in zip(starts, decoys, strict=True)]
    assert [[*goals.values()] for goals in find_goals(demos)] == [[goal]] * count


def test_an_object_that_the_fingers_dropped_and_took_again_leaves_a_fumble_out():
    steps = np.r_[np.arange(31), np.arange(29, 24, -1), 25, 25, np.arange(25, 81)]
    paths, fingers = PATHS[steps], np.where((steps >= 22) & (steps < 62), 1.0, -1.0)[:, None]
    poses = np.concatenate([np.tile(np.eye(3), (*paths.shape[:2], 1, 1)), paths[..., None]], axis=3)
    assert Handling(poses, fingers, 1, 1).last_attempt() == 0
    fingers[31:37] = -1
    assert 31 <= Handling(poses, fingers, 1, 1).last_attempt() < 37
