"""Actions are paired with columns, and columns taken for points, only on evidence."""

import numpy as np
import pytest
import robots


def reaching(rng, joints=6):
    """An arm's joints move one after another, as they do to fetch something, and trail their targets."""
    stops = [(np.zeros(joints), 0), (np.zeros(joints), 5)]
    for moved in (slice(0, 3), slice(0, joints), slice(1, joints), slice(0, 4)):
        pose = stops[-1][0].copy()
        pose[moved] += rng.uniform(0.2, 0.6, joints)[moved] * rng.choice([1, 1, -1], joints)[moved]
        stops.append((pose, 25))
    targets = robots.legs(*stops)
    return robots.served(targets, stops[0][0]), targets


@pytest.mark.parametrize("seed", range(8))
def test_joint_angles_are_no_points(seed):
    rng = np.random.default_rng(seed)
    poses, targets = reaching(rng)
    lifted = np.clip(np.arange(len(poses)) - 35, 0, 40)[:, None] / 40
    cube = [0.3, 0.4, 0.02] + lifted * [0.1, 0.15, 0.1]
    for seen in (poses, np.c_[poses, cube]):
        settings = robots.unlearned([(seen, targets)]).settings
        assert (settings.points, settings.design) == ((), "servo")


def test_a_hand_that_targets_move_and_turn_is_still_a_point():
    stops = [(0, 0.5, 0.4, 0, 0), (0.3, 0.8, 0.1, 0.4, 0), (0.3, 0.8, 0.1, 0.4, 1), (-0.2, 0.9, 0.3, -0.2, 1)]
    targets = robots.legs(*zip(np.array(stops), (0, 30, 10, 30), strict=True))
    poses = robots.served(targets, stops[0])
    cube = np.where(np.arange(len(poses))[:, None] > 40, poses[:, :3], poses[40, :3])
    assert robots.unlearned([(np.c_[poses, cube], targets)]).settings.points == ("0:3", "5:8")


@pytest.mark.parametrize("noise", [0, 0.003])
def test_unused_turning_actions_match_no_column(noise, rng):
    steps = np.repeat(rng.uniform(-1, 1, (6, 3)), 12, axis=0)
    speeds = robots.served(0.01 * steps, np.zeros(3), 0.6)
    seen = np.c_[1 + speeds.cumsum(axis=0), speeds, rng.normal(0, 0.002, (73, 3))]
    agent = robots.unlearned([(seen, np.c_[steps, rng.normal(0, noise, (72, 3))])])
    assert {3, 4, 5}.isdisjoint(agent.pipeline.joints.actions) and not agent.guard.limits.slows


def test_a_joint_that_is_held_still_among_others_keeps_its_place(rng):
    poses, targets = reaching(rng)
    targets[:, 4], poses[:, 4] = 0.7, 0.69
    assert robots.unlearned([(poses, targets)]).pipeline.joints.columns.tolist() == list(range(6))


def test_waypoints_are_the_targets_of_the_hand_and_not_of_what_it_carries(rng):
    episodes = []
    for _ in range(3):
        start, cube, goal = np.array([[0, 0.5, 0.4], [0.3, 0.8, 0.1], [-0.3, 0.9, 0.3]]) + rng.normal(
            0, 0.04, (3, 3)
        )
        targets = np.repeat([cube, goal], 30, axis=0)
        hand = robots.served(targets, start, 0.2)
        carried = np.where(np.arange(61)[:, None] > 30, hand, cube)
        episodes.append((np.c_[np.tile(goal, (61, 1)), carried, hand], targets))
    assert robots.unlearned(episodes).guard.limits.pose.tolist() == [6, 7, 8]


def test_noise_on_an_unused_action_is_no_target_of_a_gap_that_closes(rng):
    gaps = [0.2, -0.1, 0.3] * 0.85 ** np.arange(41)[:, None]
    actions = np.c_[5 * gaps[:-1], rng.normal(0, 1e-4, (40, 3))]
    assert {3, 4, 5}.isdisjoint(robots.unlearned([(np.c_[1 - gaps, gaps], actions)]).pipeline.joints.actions)


def test_two_grippers_that_close_together_keep_their_own_columns(rng):
    poses, targets = reaching(rng, 8)
    targets[:, [3, 7]] = np.interp(np.arange(len(targets)), [0, 10, 50, 55], [0.2, 1, 1, 0])[:, None]
    poses[:, [3, 7]] = np.maximum(robots.served(targets[:, [3, 7]], [0.2, 0.2]), [0.6, 0.3])
    assert robots.unlearned([(poses, targets)]).pipeline.joints.columns.tolist() == list(range(8))
