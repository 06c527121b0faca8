"""What an agent with no settings sends to a machine: no jump, and no action for an impossible reading."""

import numpy as np
import pandas as pd
import pytest
import robots
import stored_designs
import tabletop
import torch
from guarded import NAMES, exported, in_every_form, learned, tank
from gymnasium import spaces

from pidm_agents import (
    PIDM,
    Demonstrations,
    ImpossibleReading,
    NearestNeighbor,
    evaluate,
    load_agent,
    load_onnx,
)
from pidm_agents.data.inferred import infer_spaces

FETCHES = robots.fetching(np.random.default_rng(3))
FASTEST = np.max([np.abs(np.diff(targets, axis=0)).max(axis=0) for _, targets in FETCHES], axis=0)


def from_log(episodes, kind=PIDM, **settings):
    """An agent as `pidm train` makes it without an environment: its actions' space is the log's range."""
    demos = robots.as_demos(episodes)
    return learned(demos, kind, *infer_spaces(demos, "continuous"), **settings)


def changes(start, sent):
    return np.abs(np.diff([start, *sent], axis=0)).max(axis=0)


@pytest.mark.parametrize("kind", [PIDM, NearestNeighbor])
def test_targets_ease_in_from_a_pose_outside_the_logs_range(kind, tmp_path):
    start = [-1.2, 1.5, -0.4]
    for policy in in_every_form(from_log(FETCHES, kind), tmp_path):
        path, sent = robots.drive(policy, start, robots.servo(0.4), 250)
        assert (changes(sent[0], sent[1:]) <= 2 * FASTEST + 1e-5).all()
        assert (abs(sent[0] - start) <= (2 if kind is PIDM else 2.5) * FASTEST + 1e-5).all()
        assert (path[-1] > [-0.6, -0.1, -0.1]).all() and path[-1, 1] < 0.9


def test_targets_in_other_units_ease_in_too(tmp_path):
    agent, start = from_log([(poses, 90 - np.degrees(targets)) for poses, targets in FETCHES]), [-1.2, 1.5, 0]
    for policy in in_every_form(agent, tmp_path):
        _, sent = robots.drive(
            policy, start, lambda _, pose, to: pose + 0.4 * (np.radians(90 - to) - pose), 60
        )
        assert (changes(start, np.radians(90 - sent))[:2] < 4 * FASTEST[:2]).all()


def test_a_drifting_network_cannot_take_an_unbounded_joint_far():
    agent = robots.taught(FETCHES, design="joint", hidden=(8,), updates=5)
    with torch.no_grad():
        agent.policy.inverse.head[-1].bias += 50
    shown, sent = np.vstack([t for _, t in FETCHES]), robots.drive(agent, [0, 0, 0], robots.servo(0.4), 99)[1]
    assert sent[-1, 0] == pytest.approx(shown[:, 0].max() + np.ptp(shown[:, 0]) / 2)


def test_max_change_outranks_the_action_space():
    _, sent = robots.drive(from_log(FETCHES, max_change=0.01), [0, -0.5, 0], robots.servo(0.4), 80)
    assert changes([0, -0.5, 0], sent).max() == pytest.approx(0.01, abs=1e-6)


def test_declared_points_make_no_joint_jump():
    episodes = [(np.c_[poses, np.tile([1, 0.6, 0], (len(poses), 1))], targets) for poses, targets in FETCHES]
    agent, start = robots.taught(episodes, points=["0:3", "3:6"]), np.array([0, 0, 0, 0.2, 1.4, 0.5])
    _, sent = robots.drive(agent, start, lambda _, seen, to: seen + 0.4 * np.r_[to - seen[:3], 0, 0, 0], 150)
    assert agent.settings.design == "relative" and changes(start[:3], sent).max() <= 2 * FASTEST.max() + 1e-5


@pytest.mark.parametrize("with_demos", [True, False])
def test_a_version_2_checkpoint_eases_in_too(with_demos):
    agent = load_agent(stored_designs.FOLDER / f"servo{'' if with_demos else '-no-demos'}.pidm")
    _, sent = robots.drive(agent, [0, -2, 0], robots.servo(0.4), 30)
    assert changes([0, -2, 0], sent).max() <= (2.1 * FASTEST.max() if with_demos else 0.31)
    assert agent.keep_demos is (None if with_demos else False)


def test_an_action_that_never_changed_stays_as_it_was():
    demos = tabletop.carried(3)
    padded = [np.insert(actions, [3, 3, 3], [0, 0, 0.25], axis=1) for actions in demos.actions]
    agent = learned(Demonstrations.from_arrays(demos.observations, padded), PIDM)
    sent = agent.predict(np.random.default_rng(0).normal(demos[0].observations[0], 0.2, (20, 10)))[0]
    assert agent.settings.design == "relative" and (sent[:, 3:6] == [0, 0, 0.25]).all()
    assert {3, 4, 5}.isdisjoint(agent.pipeline.joints.actions)


def test_an_impossible_reading_is_refused_and_spoils_nothing(tmp_path):
    agent, poses = from_log(FETCHES), np.float32(FETCHES[0][0][:30])
    expected = robots.drive(agent, poses[0], lambda step, *_: poses[step + 1], 29)[1]
    for policy in in_every_form(agent, tmp_path):
        state = None
        for pose, action in zip(poses, expected, strict=False):
            with pytest.raises(ImpossibleReading, match="column 1 has read -9999"):
                policy.predict(pose + np.float32([0, -9999 - pose[1], 0]), state)
            sent, state = policy.predict(pose, state)
            assert sent == pytest.approx(action, abs=1e-5)
        with pytest.raises(ImpossibleReading) as refusal:
            policy.predict([poses[0], [0, 0, 65535], poses[0]])
        assert refusal.value.rows.tolist() == [False, True, False]


def test_the_onnx_file_calls_an_impossible_reading_invalid_and_holds_still(tmp_path):
    policy = exported(from_log(FETCHES), tmp_path)
    feed = policy._initial_state(2) | {"observations": np.float32([[0.3, -9999, -0.2], [0, 0, 0]])}
    actions, valid, progress = policy.session.run(["actions", "valid", "next_progress"], feed)
    assert valid.tolist() == [False, True] and (progress[0] == -1).all()
    assert actions[0] == pytest.approx([0.3, FETCHES[0][1][0, 1], -0.2])


def test_a_version_2_onnx_file_refuses_an_impossible_reading():
    pytest.importorskip("onnxruntime")
    with pytest.raises(ImpossibleReading):
        load_onnx(stored_designs.FOLDER / "servo.onnx").predict([0, -9999, 0])


def test_a_reading_is_possible_if_its_space_allows_it_or_the_user_ignores_it():
    far = [60, 1, 1, 400]
    with pytest.raises(ImpossibleReading, match="'hum'"):
        learned(tank(3)).predict(far)
    for agent in (learned(tank(3), ignore=[3]), learned(tank(3), seen=spaces.Box(-500, 500, (4,)))):
        assert 0.4 < agent.predict(far)[0] < 0.6
    with pytest.raises(ImpossibleReading):
        learned(tank(3), seen=spaces.Box(-1e4, 1e4, (4,))).predict([-9999, 1, 1, 0])


def test_an_object_that_lay_still_in_millimetres_may_lie_elsewhere():
    seen = np.c_[np.linspace(0, 300, 20), np.full(20, 5.0)]
    assert learned(Demonstrations.from_arrays([seen], [seen[:, :1] / 100])).predict([0, -150])[0] == 0


def test_a_column_that_the_policy_does_not_read_may_go_far():
    demos = tabletop.carried(1)
    spinning = Demonstrations.from_arrays([np.pad(demos[0].observations, [(0, 0), (0, 1)])], demos.actions)
    agent, seen = learned(spinning, PIDM), spinning[0].observations[0]
    np.testing.assert_array_equal(agent.predict(np.r_[seen[:-1], 40])[0], agent.predict(seen)[0])
    for bad in (np.r_[seen[:-1], -9999], np.r_[seen[:4], 40, seen[5:]]):
        with pytest.raises(ImpossibleReading):
            agent.predict(bad)


def test_a_loop_that_drops_the_state_is_shown_the_right_one(tmp_path):
    agent = PIDM(tabletop.Carry(), tabletop.carried(1)).learn()
    for policy in in_every_form(agent, tmp_path):
        env, steps = tabletop.Carry(), 0
        seen = env.reset(seed=0)[0]
        with pytest.raises(ValueError, match=r"action, state = agent.predict\(observation, state\)"):
            for steps in range(80):  # noqa: B007
                seen = env.step(policy.predict(seen)[0])[0]
        assert steps < 20 and evaluate(policy, tabletop.Carry(), 2, measure="success").mean == 1


def test_a_state_that_changes_nothing_may_be_dropped():
    agent, pose = from_log(FETCHES, NearestNeighbor, max_change=9), FETCHES[0][0]
    assert np.array([agent.predict(row)[0] for row in pose[20:50]]) == pytest.approx(
        FETCHES[0][1][20:50], abs=1e-5
    )


def test_episode_start_always_starts_anew():
    agent, poses = from_log(FETCHES), FETCHES[0][0][::3]
    expected, other = agent.predict(poses)
    for pose, action in zip(poses, expected, strict=True):
        for state in (None, other):
            assert agent.predict(pose, state, episode_start=True)[0] == pytest.approx(action, abs=1e-5)


def test_named_observations_are_matched_by_name(tmp_path):
    agent, rows = learned(tank(3)), tank(3)[1].observations[:5]
    table = pd.DataFrame(rows, columns=NAMES).assign(operator="A")[["hum", "operator", *NAMES[:3]]]
    for policy in in_every_form(agent, tmp_path):
        expected = policy.predict(rows)[0]
        for batch in (table, table.drop(columns="operator").to_records(index=False), table.to_dict("list")):
            np.testing.assert_array_equal(policy.predict(batch)[0], expected)
        np.testing.assert_array_equal(policy.predict([row for _, row in table.iterrows()])[0], expected)
        for one in (table.iloc[2], table.iloc[2].to_dict(), [*table.itertuples()][2]):
            np.testing.assert_array_equal(policy.predict(one)[0], expected[2])
        np.testing.assert_array_equal(policy.novelty(table), policy.novelty(rows))
        with pytest.raises(ValueError, match="lack 'valve'"):
            policy.predict(table.drop(columns="valve"))


@pytest.mark.parametrize(
    ("unit", "zero", "bad"), [(1, 0, 9), (57.3, 0, -255), (1500, 2000, -9999), (1500, 2000, 9999)]
)
def test_a_pose_that_no_joint_could_have_is_impossible_in_any_unit(unit, zero, bad):
    agent = from_log([(zero + unit * poses, zero + unit * targets) for poses, targets in FETCHES])
    with pytest.raises(ImpossibleReading):
        agent.predict([bad, zero, zero])


def test_an_error_code_in_the_log_is_refused_by_episode_and_step():
    for part, what in enumerate(("observation", "action")):
        episodes = [[array.copy() for array in episode] for episode in FETCHES]
        episodes[2][part][17, 1] = -9999
        with pytest.raises(ValueError, match=f"episode 2 has -9999 in {what} column 1 at step 17"):
            from_log(episodes)


def test_a_noisy_setpoint_is_not_slowed_to_its_noise(rng):
    setpoints = [rng.normal([1, -0.5], 1e-4, (40, 2)) for _ in range(3)]
    agent = from_log(
        [(robots.served(targets, [0, 0], 0.2), targets) for targets in setpoints], NearestNeighbor
    )
    assert robots.drive(agent, [0, 0], robots.servo(0.2), 40)[0][-1] == pytest.approx([1, -0.5], abs=0.01)


def test_a_policy_without_memory_gives_the_demonstrated_actions_out_of_turn():
    slow = [(robots.served(targets, poses[0], 0.1), targets) for poses, targets in FETCHES]
    poses, targets = slow[0]
    assert np.abs(from_log(slow, NearestNeighbor).predict(poses[12:60])[0] - targets[12:60]).max() < 0.01
