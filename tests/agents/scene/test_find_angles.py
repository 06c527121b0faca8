"""What ``"auto"`` finds in wrapped columns, and that it leaves the tasks with published scores alone."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pidm_agents import Demonstrations, NearestNeighbor, collect, load_demos
from pidm_agents.analysis.policy_summary import summarise_policy
from pidm_agents.data.published import PUBLISHED, load_published
from pidm_agents.preprocess.preparation import PushT

TIME = np.linspace(0, 1, 120)
SPIN = Rotation.from_rotvec(np.outer(2 + 3 * TIME, [0.6, 0.48, 0.64]))  # it passes half a turn


def angles_in(*columns, **settings):
    seen = np.column_stack([np.sin(5 * TIME), *columns])
    spaces = {"observation_space": gym.spaces.Box(-np.inf, np.inf, seen.shape[1:])}
    demos = Demonstrations.from_arrays([seen], [np.cos(7 * TIME)[:, None]])
    agent = NearestNeighbor(None, demos, **spaces, action_space=gym.spaces.Box(-1, 1, (1,)), **settings)
    return agent.settings.angles


@pytest.mark.parametrize(
    ("column", "found"),
    [
        (9 * TIME % (2 * np.pi), "angle=1"),
        ((np.pi - 15 * TIME) % (2 * np.pi) - np.pi, "angle=1"),
        (500 * TIME % 360, "angle=1 period=360"),
        ((300 * TIME + 180) % 360 - 180, "angle=1 period=360"),
        ((6000 * TIME).round() % 4096, "angle=1 period=4096"),
        (SPIN.as_rotvec(), "rotvec=1:4"),
        (np.roll(SPIN.as_quat() * np.sign(SPIN.as_quat()[:, 3:]), 1, axis=1), "wxyz=1:5"),
    ],
)
def test_a_wrap_is_found(column, found):
    assert angles_in(column) == (found,)


@pytest.mark.parametrize(
    "column",
    [
        9 * TIME,
        6.0 * (TIME > 0.5),
        5 * TIME % 2,
        np.random.default_rng(0).uniform(0, 6.28, 120),
        SPIN.as_quat(),
    ],
)
def test_a_long_turn_a_switch_and_noise_are_no_wraps(column):
    assert angles_in(column) == ()


def test_an_ignored_column_is_not_searched():
    assert angles_in(500 * TIME % 360, ignore=[1]) == ()


def find_landmarks(demos):
    return summarise_policy(demos)[1]


@pytest.mark.parametrize("name", sorted(set(PUBLISHED) - {"pusht", "robosuite_lift_human"}))
def test_a_published_set_has_no_points_or_angles(data_dir, name):
    found = find_landmarks(load_published(name)[:3])
    assert found.design and (found.points, found.angles) == ((), ())


def test_push_t_has_points_until_it_is_prepared(data_dir):
    demos = load_published("pusht")[:20]
    assert find_landmarks(demos).points == ("0:2", "2:4 angle=4")
    prepared = find_landmarks(PushT.convert(demos))
    assert prepared.design and (prepared.points, prepared.angles) == ((), ())


def test_a_humanoids_joints_are_no_points(data_dir):
    pytest.importorskip("pyarrow")
    demos = load_demos(data_dir / "public/g1_lerobot")[:3]
    found = find_landmarks(demos)
    assert demos.observation_names[0] == "kLeftShoulderPitch" and (found.points, found.angles) == ((), ())


@pytest.mark.parametrize("task", ["FourRoom", "Zigzag", "Maze", "Multiroom"])
def test_navigation_has_no_points_or_angles(task):
    env_id = f"PIDM-{task}-v0"
    settings = NearestNeighbor(env_id, collect(env_id, "noisy", 1, seed=0)).settings
    assert settings.points == settings.angles == ()


def test_a_gait_is_no_hand(data_dir):
    demos = load_demos(data_dir / "public/cs285_halfcheetah.npz")
    assert [find_landmarks(demos[[i]]).points for i in range(len(demos))] == [(), ()]


def reaching(rng):
    """A two-link arm under torques: its joints' cosines, sines and speeds, the target, and the way there."""
    angles, speeds, target = rng.uniform(-0.1, 0.1, 2), np.zeros(2), rng.uniform(-0.14, 0.14, 2)
    seen, torques = [], []
    for _ in range(50):
        links = 0.1 * np.array([np.cos(angles.cumsum()), np.sin(angles.cumsum())])
        way = target - links.sum(axis=1)
        seen.append(np.r_[np.cos(angles), np.sin(angles), speeds, target, way])
        jacobian = np.array([-links[1], links[0]]) @ [[1, 0], [1, 1]]
        turn = np.linalg.solve(jacobian.T @ jacobian + 1e-3 * np.eye(2), jacobian.T @ way)
        torques.append(np.clip(0.25 * turn - 0.05 * speeds, -1, 1))
        speeds = speeds + 4 * torques[-1]
        angles = angles + 0.02 * speeds
    return np.array(seen), np.array(torques)


@pytest.mark.parametrize("order", [range(10), [0, 2, 1, 3, 6, 7, 8, 9, 4, 5]])
def test_a_jointed_arms_sines_cosines_and_speeds_are_no_points(order):
    rng, order = np.random.default_rng(0), np.array(order)
    for _ in range(12):
        seen, torques = reaching(rng)
        points = find_landmarks(Demonstrations.from_arrays([seen[:, order]], [torques])).points
        assert all(order[slice(*map(int, point.split(":")))].min() >= 6 for point in points), points
