"""Novelty and limits, for an arm that follows its objects and for one that cannot."""

import numpy as np
import pytest
import six_joint_arm as arm
import torch
from guarded import in_every_form
from six_joint_arm import SixJointArm, demonstrate

from pidm_agents import ImpossibleReading, NearestNeighbor
from pidm_agents.data.inferred import infer_spaces

pytest.importorskip("mujoco")
pytestmark = pytest.mark.filterwarnings("error::pidm_agents.ImpossibleReadingWarning")
STRAIGHT = {"cube0": (0.25, 0, 0), "goal0": (0.38, 0, 0)}  # the base, the forearm and the wrist hardly turn
ELSEWHERE = {"cube0": (0.05, 0.45, 1.5), "goal0": (0.2, -0.35, 0)}


class Following(NearestNeighbor):
    """Tells its guard that it goes by the points."""

    def relative_to(self):
        return self.pipeline.points


def taught(folder, kind=Following, **options):
    env = SixJointArm(**options)
    return env, kind(env, demonstrate(env, options=STRAIGHT), robot=arm.write(folder)).learn()


def start(env, **places):
    return env.reset(seed=1000, options=STRAIGHT | places)[0]


@pytest.mark.parametrize("options", [{}, {"units": "degrees", "scale": 1000}, {"control": "hand"}], ids=str)
def test_only_a_place_out_of_reach_is_novel(options, tmp_path):
    env, agent = taught(tmp_path, **options)
    elsewhere = demonstrate(env, options=ELSEWHERE)[0].observations
    for form in in_every_form(agent, tmp_path):
        form.predict(elsewhere)
        assert form.novelty(elsewhere).max() < 1
        assert form.novelty(start(env, cube0=(0.72, 0, 0))) < 1
        for name in ("cube0", "goal0"):
            found = form.novelty(start(env, **{name: (0.6, 0.6, 0)}), explain=True)
            assert found.novelty > 1
            assert {column[:5] for column in found.columns} == {name}


def test_a_joint_past_its_limit_is_novel_and_then_impossible(tmp_path):
    env, agent = taught(tmp_path)
    seen = start(env)
    seen["joints"][5] = 3.9
    assert agent.novelty(seen, explain=True).columns == ["joints[5]"]
    seen["joints"][5] = 5.0
    with pytest.raises(ImpossibleReading):
        agent.predict(seen)


def test_an_idle_joint_may_turn_as_far_and_fast_as_any(tmp_path):
    env = SixJointArm(units="degrees")
    demos = demonstrate(env, options=STRAIGHT)
    demos[0].actions.setflags(write=True)
    demos[0].actions[:, 5] = demos[0].actions[0, 5]
    env.action_space = type(env.action_space)(-np.inf, np.inf, (7,))
    limits = Following(env, demos, robot=arm.write(tmp_path)).guard.limits
    assert limits.allowed[:, :6].numpy() == pytest.approx(np.degrees([-arm.LIMITS, arm.LIMITS]), abs=0.01)
    assert limits.default_change[5] == limits.default_change[:6].max() < 10
    pinned = NearestNeighbor(env, demos, robot=arm.write(tmp_path)).guard.limits
    assert pinned.allowed[0, 5] == pinned.allowed[1, 5]


@pytest.mark.parametrize("has_robot", [False, True])
def test_a_hand_that_never_turned_may_turn(has_robot, tmp_path):
    env = SixJointArm(control="hand", sees_hand=True)
    demos = demonstrate(env, options=STRAIGHT)
    demos[0].actions.setflags(write=True)
    demos[0].actions[:, 3:6] = 0
    allowed = Following(env, demos, robot=arm.write(tmp_path) if has_robot else None).guard.limits.allowed
    assert allowed[1, 3:6].tolist() == pytest.approx([0.3] * 3)


def test_targets_of_a_computed_hand_start_where_it_is(tmp_path):
    env = SixJointArm(control="hand", flat=True)
    demos = demonstrate(env)
    places = np.array([arm.forward(row[:6].astype(float))[0] for row in demos[0].observations])
    demos = type(demos).from_arrays(
        [demos[0].observations], [np.c_[places[:-1] + demos[0].actions[:, :3], demos[0].actions[:, 3:]]]
    )
    env.action_space = type(env.action_space)(-1, 1, (7,))
    agent = NearestNeighbor(env, demos, robot=arm.write(tmp_path), max_change=0.001).learn()
    for form in in_every_form(agent, tmp_path):
        assert form.predict(demos[0].observations[70])[0][:3] == pytest.approx(places[70], abs=0.002)


@pytest.mark.parametrize("control", ["targets", "velocities"])
def test_a_logs_range_does_not_bind_an_arm_that_follows(control, tmp_path):
    demos = demonstrate(SixJointArm(control=control), options=STRAIGHT)
    seen, taken = infer_spaces(demos)
    agent = Following(None, demos, observation_space=seen, action_space=taken, robot=arm.write(tmp_path))
    agent.infer_actions()
    fastest = np.abs(demos[0].actions[:, :6]).max()
    expected = arm.LIMITS if control == "targets" else [fastest] * 6
    assert agent.action_space.high == pytest.approx([*expected, taken.high[6]], rel=0.05)
    assert torch.equal(agent.guard.limits.allowed[1], torch.tensor(agent.action_space.high))


@pytest.mark.parametrize("options", [{}, {"flat": True, "quaternion": None, "scale": 1000}], ids=str)
def test_without_a_robot_an_object_elsewhere_is_novel(options):
    env = SixJointArm(**options)
    demos = demonstrate(env, options=STRAIGHT)
    agent = NearestNeighbor(env, demos).learn()
    assert agent.novelty(demos[0].observations).max() < 0.1
    assert agent.novelty(start(env, cube0=(0.255, 0, 0))) < 1
    for moved in ({"cube0": (0.3, 0, 0)}, {"cube0": (0.25, 0.05, 0)}, {"goal0": (0.43, 0, 0)}):
        assert agent.novelty(start(env, **moved)) > 1
