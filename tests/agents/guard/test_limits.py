"""Limits on actions, masks, and input that `predict` or the ONNX file must not act on."""

import json
from pathlib import Path

import numpy as np
import pytest
import released
from guarded import exported, in_every_form, learned, servo, tank
from gymnasium import spaces

from pidm_agents import PIDM, Demonstrations, load_agent, load_onnx

FIXTURES = Path(__file__).parents[1] / "fixtures/version2"
CHOICES = spaces.MultiDiscrete([3, 4], start=[-1, 0])


def played(policy, observations):
    state, actions = None, []
    for seen in observations:
        action, state = policy.predict(seen, state)
        actions.append(action)
    return np.array(actions)


def chooser(kind=None, **settings):
    """It always chose -1 and, by the sign of what it saw, 0 or 2."""
    seen = np.linspace(-1, 1, 20)[:, None]
    demos = Demonstrations.from_arrays([seen], [np.hstack([0 * seen - 1, 2 * (seen > 0)])])
    return learned(demos, *[kind] * bool(kind), taken=CHOICES, **settings)


@pytest.mark.parametrize(("rate", "history"), [(0.05, 1), (0.6, 2)])
def test_a_target_starts_from_the_present_pose_and_changes_slowly(rate, history, tmp_path):
    demos, limit = servo(5, rate), np.array([0.01, 0.02, 0.03])
    for policy in in_every_form(learned(demos, max_change=limit, history=history), tmp_path):
        seen = demos[0].observations + np.array([0, 2, 2, -2])
        changes = np.abs(np.diff([seen[0, 1:], *played(policy, seen)], axis=0))
        assert changes.max(axis=0) == pytest.approx(limit, abs=1e-5)
        state = policy.predict(seen[:2])[1]
        again, _ = policy.predict(seen[:2] + 1, (*state[:-1], np.zeros((2, 3))), np.array([True, False]))
        assert (np.abs(again - [seen[0, 1:] + 1, np.zeros(3)]) <= limit + 1e-5).all()


def test_another_action_starts_from_the_demonstrated_first_ones():
    demos = tank(1)
    first, agent = demos[0].actions[0], learned(demos, max_change=0.001)
    assert abs(agent.predict(demos[0].observations[-1])[0] - first) == pytest.approx(0.001, abs=1e-6)


def test_a_target_that_wraps_goes_the_short_way(tmp_path):
    turning = np.arange(200)[:, None] * 7.0
    demos = Demonstrations.from_arrays([turning % 360], [(turning + 7) % 360])
    agent = learned(demos, taken=spaces.Box(0, 360, (1,)), angles={0: 360}, max_change=3)
    for policy in in_every_form(agent, tmp_path):
        assert played(policy, [[356.0], [357.0], [358.0]]).ravel() == pytest.approx([359, 2, 5], abs=0.01)


def test_a_limit_that_does_not_bind_changes_nothing():
    free, limited = (released.untrained("pidm-tracking", max_change=it).learn() for it in (None, 5))
    assert released.actions(free, "pidm-tracking") == released.actions(limited, "pidm-tracking")
    assert [len(agent.predict(np.zeros(4))[1]) for agent in (free, limited)] == [1, 2]


def test_actions_keep_to_the_demonstrated_range(tmp_path):
    demos, far = tank(3), [[-60.0, 1, 1, 0], [190.0, 1, 1, 0]]
    low, high = (end(np.vstack(demos.actions)) for end in (np.min, np.max))
    settings = {"design": "joint", "updates": 60, "hidden": (16,)}
    assert np.ptp(learned(demos, PIDM, **settings).predict(far)[0]) > high - low
    for policy in in_every_form(learned(demos, PIDM, action_range="demonstrated", **settings), tmp_path):
        assert policy.predict(far)[0].ravel() == pytest.approx([high, low])


@pytest.mark.parametrize(
    ("taken", "change", "message"),
    [
        (None, [1, 2], "one number or 3"),
        (None, [], "one number or 3"),
        (None, 0, "above 0"),
        (spaces.Box(-9, 9, (3,), np.int64), 0.5, "whole numbers"),
        (spaces.MultiBinary(3), 1, "needs Box actions"),
    ],
)
def test_a_limit_that_cannot_hold_is_refused(taken, change, message):
    with pytest.raises(ValueError, match=message):
        learned(Demonstrations.from_arrays([np.eye(3)], [np.eye(3)]), taken=taken, max_change=change)


@pytest.mark.parametrize("history", [1, 2])
def test_masks_forbid_actions(history, tmp_path):
    masks = np.array([[1, 1, 1, 1, 1, 1, 1], [0, 0, 1, 0, 1, 0, 0]], bool)
    for policy in in_every_form(chooser(history=history), tmp_path):
        assert policy.predict([[-1.0], [-1.0]], action_masks=masks)[0].tolist() == [[-1, 0], [1, 1]]
        assert policy.predict([[1.0], [-1.0]], action_masks=masks[1])[0].tolist() == [[1, 1]] * 2
        for wrong, message in [([1, 1, 1, 0, 0, 0, 0], "every action in row 0, column 1"), ([1, 1], "shape")]:
            with pytest.raises(ValueError, match=message):
                policy.predict([1.0], action_masks=wrong)
    with pytest.raises(ValueError, match="for discrete actions"):
        learned(tank(1)).predict(np.ones(4), action_masks=[True])


def test_sampling_keeps_to_masks_and_to_demonstrated_ids(tmp_path):
    seen, small = np.zeros((300, 1)), {"updates": 1, "hidden": (4,)}
    drawn = chooser(PIDM, **small).predict(seen, deterministic=False, action_masks=[0, 1, 1, 1, 0, 0, 1])[0]
    assert [set(column) for column in drawn.T] == [{0, 1}, {0, 3}]
    agent = chooser(PIDM, action_range="demonstrated", **small)
    assert [set(column) for column in agent.predict(seen, deterministic=False)[0].T] == [{-1}, {0, 2}]
    for policy in (agent, exported(agent, tmp_path)):
        assert policy.predict([0.0], action_masks=[0, 1, 0, 0, 1, 1, 1])[0].tolist() == [0, 2]


def test_an_id_outside_its_space_is_refused(tmp_path):
    seen = spaces.Dict({"at": spaces.Box(0, 1, (1,)), "gear": spaces.Discrete(3, start=1)})
    steps = {"at": np.linspace(0, 1, 3)[:, None], "gear": np.array([1, 2, 3])}
    agent = learned(Demonstrations.from_arrays([steps], [np.zeros((3, 1))]), seen=seen)
    for policy in in_every_form(agent, tmp_path):
        assert policy.predict({"at": [7.0], "gear": 3})[0] == 0  # a Box may be left
        for gear in (0, 4, 1.5):
            with pytest.raises(ValueError, match=f"hold {gear} in row 0, column 1"):
                policy.predict({"at": [0.5], "gear": gear})
    feed = {"observations.at": np.zeros((2, 1), np.float32), "observations.gear": np.float32([3, 4])}
    assert policy.session.run(["valid"], feed)[0].tolist() == [True, False]


def test_pixels_up_to_1_are_not_taken_for_bytes(tmp_path):
    agent, frame = (
        load_agent(released.FOLDER / "nearest-pixels.pidm"),
        released.demonstrations("pan")[0].observations[0],
    )
    for policy in (agent, exported(agent, tmp_path)):
        with pytest.raises(ValueError, match="multiply by 255"):
            policy.predict(frame / 255)
        assert policy.predict(np.float32(frame % 2))[0] == policy.predict(frame % 2)[0]
        assert policy.predict(frame[None][:0])[0].shape == (0, 1)
        assert policy.predict(frame[::-1])[0] == policy.predict(frame[::-1].copy())[0]


@pytest.mark.parametrize("case", ["pidm-window", "bc-episode"])
def test_a_bad_last_action_is_refused_unless_its_episode_starts(case, tmp_path):
    agent = load_agent(released.FOLDER / f"{case}.pidm")
    seen = released.demonstrations(released.CASES[case][1])[0].observations[:2]
    for policy in (agent, exported(agent, tmp_path)):
        first, state = policy.predict(seen)
        spoilt = (*state[:-1], state[-1] * np.nan)
        np.testing.assert_array_equal(policy.predict(seen, spoilt, np.ones(2, bool))[0], first)
        with pytest.raises(ValueError, match="last actions in state hold NaN"):
            policy.predict(seen, spoilt, np.array([True, False]))
        np.testing.assert_array_equal(policy.predict(seen[::-1])[0], policy.predict(seen[::-1].copy())[0])
        none, state = policy.predict(seen[:0])
        assert none.shape == (0, *first.shape[1:]) and not any(map(len, state))
        assert policy.novelty(seen[:0]).shape == (0,)


@pytest.mark.parametrize("case", ["pidm-window", "pidm-sequence", "bc-episode", "nearest-vote"])
def test_the_file_holds_its_last_action_and_its_state_on_bad_input(case, tmp_path):
    """One episode of the batch meets bad input twice, and otherwise goes as the other did before it."""
    policy = exported(
        released.untrained(case).learn()
        if "bc" not in case
        else load_agent(released.FOLDER / f"{case}.pidm"),
        tmp_path,
    )
    session, good = policy.session, released.demonstrations(released.CASES[case][1])[0].observations[:6]
    names, feed = [output.name for output in session.get_outputs()], policy._initial_state(2)
    bad, steps = good[:2].copy(), []
    bad[:, 0] = np.nan, -np.inf
    for seen in np.stack([good, [*good[:2], *bad, *good[2:4]]], axis=1):
        steps.append(out := dict(zip(names, session.run(None, feed | {"observations": seen}), strict=True)))
        feed = {name[5:]: out[name] for name in names if name[:5] == "next_"} | {
            "last_actions": out["actions"]
        }
    actions, valid, novelty = (
        np.array([out[name] for out in steps]) for name in ("actions", "valid", "novelty")
    )
    np.testing.assert_allclose(actions[:, 0], played(policy, good), atol=1e-5)
    np.testing.assert_allclose(actions[:, 1], actions[[0, 1, 1, 1, 2, 3], 0], atol=1e-5)
    assert np.argwhere(~valid).tolist() == np.argwhere(novelty > 1).tolist() == [[2, 1], [3, 1]]


def test_predict_does_not_pay_for_the_files_checks(tmp_path):
    policy, feed = exported(learned(tank(2)), tmp_path), {"observations": np.ones((1, 4), np.float32)}
    assert [len(it.run(["novelty"], feed)[0]) for it in (policy._plain, policy.session)] == [0, 1]


def test_with_no_action_to_hold_the_file_keeps_still(tmp_path):
    session = exported(learned(servo(3)), tmp_path).session
    (actions,) = session.run(["actions"], {"observations": np.float32([[np.nan, 3, np.nan, 4]])})
    assert actions[0] == pytest.approx([3, servo(3)[0].actions[0, 1], 4])


def test_a_stored_version_2_file_gives_its_actions_and_novelty():
    pytest.importorskip("onnxruntime")
    recorded = json.loads((FIXTURES / "limited.json").read_text())
    for policy in (load_agent(FIXTURES / "limited.pidm"), load_onnx(FIXTURES / "limited.onnx")):
        np.testing.assert_allclose(played(policy, recorded["observations"]), recorded["actions"], atol=1e-4)
        np.testing.assert_allclose(policy.novelty(recorded["observations"]), recorded["novelty"], atol=1e-3)
    assert len(load_agent(FIXTURES / "limited.pidm").add_demos(servo(1)).learn().get_demos()) == 3
