"""Finding the hand, the objects and the goals with nothing declared."""

from types import SimpleNamespace

import numpy as np
import pytest
import robots

from pidm_agents.data.dataset import Dataset
from pidm_agents.scene import discovery
from pidm_agents.scene.discovery import find_points
from pidm_agents.scene.hand import hand_of
from pidm_agents.scene.joints import find_joints
from pidm_agents.scene.syntax import Layout

HOME, CUBE, END = np.array([[0, 0.6, 0.2], [0.05, 0.7, 0.02], [0.05, 0.9, 0.02]])


def table(episodes):
    seen, acted = (robots.box(part.shape[1]) for part in episodes[0])
    return Dataset.of(robots.as_demos(episodes), seen, acted), seen, acted


def found(*episodes):
    """The first column of each point."""
    dataset, seen, acted = table(episodes)
    joints = find_joints(dataset, np.ones(seen.shape, bool), ())
    return [point.columns[0] for point in find_points(dataset, Layout(seen), acted, False, joints).points]


def carry(*resting, end=END):
    """The hand, a cube that it carries to `end`, and more columns; and the hand's steps as actions."""
    above = np.array([0, 0, 0.1])
    stops = [(HOME, 0), (CUBE + above, 15), (CUBE, 10), (CUBE, 10), (end + above, 25), (end, 10), (end, 10)]
    steps = np.diff(robots.legs(*stops), axis=0, prepend=HOME[None])
    hand = HOME + robots.served(steps, np.zeros(3), 0.7).cumsum(axis=0)
    cube = np.where(np.arange(len(hand))[:, None] > 34, hand, hand[34]) - [0, 0, 0.005]
    return np.c_[hand, cube, np.tile(np.concatenate(resting), (len(hand), 1))], 100 * steps


@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("offset", [(0, 0, 0), (0.18, -0.03, 0), (0, 0.3, 0)], ids=["at", "beside", "ahead"])
def test_a_goal_need_not_be_where_the_object_ends(offset, unit):
    seen, actions = carry(END + offset)
    assert found((unit * seen, actions)) == [0, 3, 6]


def test_a_goal_may_be_where_the_hand_starts():
    assert found(carry(HOME + 0.005, end=HOME)) == [0, 3, 6]


def test_a_place_that_the_object_leaves_is_no_goal():
    assert found(carry(CUBE + np.array([0.1, -0.05, 0]))) == [0, 3]


@pytest.mark.parametrize("tied", [True, False])
def test_several_episodes_show_a_far_goal_by_its_steady_offset(rng, tied):
    ends, others = END + rng.uniform(-0.08, 0.08, (2, 5, 3)) * [1, 1, 0]
    goals = (ends if tied else others) + np.array([0.5, -0.2, 0])
    assert (
        found(*(carry(goal, end=end) for goal, end in zip(goals, ends, strict=True))) == [0, 3, 6][: 2 + tied]
    )


def test_a_small_coordinate_is_no_part_of_the_quaternion_beside_it():
    goal = END * [0.4, 1, 1]
    assert found(carry([0, 0, 0, 1], goal, [1, 0, 0, 0])) == [0, 3, 10]


@pytest.mark.parametrize("point", [0, 3, 6])
@pytest.mark.parametrize(
    ("steps", "share"),
    [
        (np.s_[:1], 1.4),
        (np.s_[:2], 0.7),
        (np.s_[20:22], 1.3),
        (np.s_[50:51], 2),
        (np.s_[:3], 0),
        (np.s_[45:52], 0),
        (np.s_[-4:], 0),
    ],
)
def test_a_stale_reading_a_jump_or_a_dropout_changes_nothing(point, steps, share):
    seen, actions = carry(END)
    seen[steps, point : point + 3] *= share
    assert found((seen, actions)) == [0, 3, 6]
    hand = hand_of(table([(seen, actions)])[0], (0, 1, 2))
    assert hand.gains == pytest.approx(0.01 * np.eye(3), rel=0.01) and hand.inertia == 0.3


def test_targets_of_a_hand_that_sags_leave_the_cube_and_the_goal_as_points():
    seen, _ = carry(END)
    targets = np.c_[seen[1:, :3] + [0, 0, 0.03], np.arange(80) > 30]
    seen[:, :3] = robots.served(seen[1:, :3], HOME)
    seen[35:, 3:6] += (seen[:, :3] - targets[[0, *range(80)], :3] + [0, 0, 0.03])[35:]
    assert found((seen, targets)) == [0, 3, 6]


def walk(stops, place):
    """A hand that visits `stops`, beside a place that rests."""
    path = np.vstack([stops[0], robots.legs(*((stop, 20) for stop in np.array([*stops, stops[-1]])))])
    return np.c_[path, np.tile(place, (len(path), 1))], 10 * np.diff(path, axis=0)


@pytest.mark.parametrize("axes", [2, 3])
def test_one_plain_reach_shows_its_goal(axes):
    start, goal = np.array([[0.1, 0.5, 0.3], [0.4, 0.3, 0.2]])[:, :axes]
    assert found(walk([start, goal + 0.01], goal)) == [0, axes]


def test_a_landmark_in_a_plane_is_no_goal():
    place = [0.5, 0.5]
    assert found(walk([[0.1, 0.2], place, [0.9, 0.7]], place)) == []  # it is passed
    assert found(walk([[0.1, 0.2], [0.1, 0.9], [0.9, 0.9], place], place)) == []  # a route ends there
    assert found(*(walk([start, place], place) for start in ([0.1, 0.2], [0.9, 0.1]))) == []  # it is fixed


def test_an_object_may_drop_to_the_table_while_the_hand_sets_out():
    seen, actions = carry(END)
    seen[:12, 5] += 0.08 * (1 - np.linspace(0, 1, 12) ** 2)
    assert found((seen, actions)) == [0, 3, 6]


def test_an_object_that_ends_by_jumping_to_the_hand_is_found():
    seen, actions = carry(END + np.array([0, 0.1, 0]))
    seen[:, 4] += 0.1
    seen[-10:, 4] -= 0.1
    assert found((seen, actions))[:2] == [0, 3]


def test_one_column_that_half_follows_an_action_is_no_hand():
    rng = np.random.default_rng(0)
    actions, responses = rng.normal(size=(400, 2)), []
    for noise in ([0.9, 0.3], [0.05, 0.05]):
        steps = actions * [1, 0.1] + rng.normal(size=(400, 2)) * noise
        dataset = table([(np.vstack([[0, 0], 0.01 * steps.cumsum(axis=0)]), actions)])[0]
        hand = hand_of(dataset, (0, 1))
        assert hand.explained > discovery.EXPLAINED
        responses.append(SimpleNamespace(hand=lambda run, hand=hand: hand))
    episodes = [dataset.observations]
    assert [len(discovery._likeliest_hands(it, episodes, [(0, 1)])) for it in responses] == [0, 1]
