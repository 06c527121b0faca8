"""One demonstration on an arm that no built-in describes: its kinds of log, tasks and objects."""

import numpy as np
import pytest
import six_joint_arm as arm
from six_joint_arm import SixJointArm, attempt, demonstrate

from pidm_agents import Robot

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GOAL = {"goal0": (0.36, 0.12, 0)}


def failures(trials):
    return [number for number, trial in enumerate(trials) if not trial.success]


def grips(trial):
    """The cubes that were gripped, in order."""
    return [now for before, now in zip(trial.held, trial.held[1:], strict=False) if now and now != before]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"control": "velocities"},
        {"control": "hand"},
        {"control": "hand", "sees_hand": True, "scale": 1000, "quaternion": "xyzw"},
        {"units": "degrees", "scale": 1000, "order": (6, 3, 0, 5, 1, 4, 2), "quaternion": "xyzw"},
        {"control": "velocities", "units": "degrees", "sees_hand": True},
        {"control": "hand", "sees_hand": True, "base": (1, -2, 0.7)},
        {"flat": True},
        {"flat": True, "quaternion": None, "heading": 0.05},
    ],
    ids=str,
)
def test_it_places_a_cube_that_lies_anywhere(teach, options):
    agent = teach(env := SixJointArm(**options))
    assert agent.settings.design == "relative"
    trials = attempt(agent, env)
    assert not failures(trials)
    assert [grips(trial) for trial in trials] == [["cube0"]] * 3


def test_an_mjcf_does_as_well(teach, tmp_path):
    agent = teach(env := SixJointArm(), robot=arm.write(tmp_path, arm.mjcf(), "six.xml"))
    assert not failures(attempt(agent, env))


def test_an_observed_hand_needs_no_model(teach):
    assert not failures(attempt(teach(env := SixJointArm(control="hand", sees_hand=True), robot=None), env))


@pytest.mark.parametrize(
    "options",
    [{"cubes": 2}, {"cubes": 3}, {"cubes": 3, "stack": True}, {"cubes": 2, "stack": True, "control": "hand"}],
    ids=str,
)
def test_it_carries_each_of_several_once(teach, options):
    trials = attempt(teach(env := SixJointArm(**options)), env)
    assert not failures(trials)
    assert [grips(trial) for trial in trials] == [env.cubes] * 3


def test_it_carries_one_cube_to_one_goal_and_then_to_another(teach):
    env = Relay()
    trials = attempt(teach(env, demonstrate(env, moves=[("cube0", "goal1"), ("cube0", "goal0")])), env)
    assert not failures(trials)


class Relay(SixJointArm):
    """The cube must have stood on a second goal before it is on its own."""

    def reset(self, **arguments):
        self.goals, self.limit, self.visited = ["goal0", "goal1"], 400, False
        started = super().reset(**arguments)
        self.goals = ["goal0"]
        return started

    def _is_placed(self, cube, goal):
        self.visited |= super()._is_placed(cube, "goal1")
        return self.visited and super()._is_placed(cube, goal)


@pytest.mark.parametrize("control", ["targets", "hand"])
def test_a_turned_cube_is_gripped_the_nearest_way(teach, control):
    degrees = np.array([170, 180, -170, 80, -100])
    starts = [GOAL | {"cube0": (0.3, -0.12, 0.2 + turn)} for turn in np.radians(degrees)]
    trials = attempt(teach(env := SixJointArm(control=control)), env, starts)
    assert not failures(trials)
    shown = demonstrate(env, options=GOAL | {"cube0": (0.3, -0.12, 0.2)})[0].observations["joints"][40, 5]
    turned = [shown - trial.joints[(trial.held != "").argmax(), 5] for trial in trials]
    assert np.degrees(turned) == pytest.approx([-10, 0, 10, 80, 80], abs=4)


def test_the_other_way_round_is_taken_where_the_wrist_has_no_room(teach):
    env = SixJointArm()
    agent = teach(env, demonstrate(env, options=GOAL | {"cube0": (0.3, -0.12, 2.0)}))
    trials = attempt(agent, env, [GOAL | {"cube0": (0.3, -0.12, heading)} for heading in (3.2, 2.7)])
    assert not failures(trials)
    assert max(abs(trial.joints[:, 5]).max() for trial in trials) < arm.LIMITS[5]


@pytest.mark.parametrize("control", ["targets", "hand"])
def test_a_handle_is_gripped_wherever_it_points(teach, control):
    starts = [{"cube0": (0.33, -0.1, heading)} | GOAL for heading in (1.5, -2.0, 3.0, 0.2 + np.pi)]
    assert not failures(attempt(teach(env := SixJointArm(shape="pan", control=control)), env, starts))


@pytest.mark.parametrize("seed", range(1000, 1004))
def test_a_balls_orientation_costs_nothing(teach, seed):
    env = SixJointArm(shape="ball")
    trials = attempt(teach(env, demonstrate(env, seed=seed)), env, 4)
    assert not failures(trials)
    assert [grips(trial) for trial in trials] == [["cube0"]] * 4


def test_declaring_orientations_scores_no_worse(teach):
    env = SixJointArm(heading=0.8)
    bare, full = (teach(env, points=it) for it in (["cube0[0:3]", "goal0[0:3]"], "auto"))
    assert failures(attempt(bare, env, 4))
    assert not failures(attempt(full, env, 4))


@pytest.mark.parametrize("control", ["targets", "hand"])
def test_the_hand_tilts_with_a_tilted_cube(teach, control):
    starts = [GOAL | {"cube0": (0.32, -0.1, heading, 0.35)} for heading in (0, 1, 3)]
    assert not failures(attempt(teach(env := SixJointArm(control=control)), env, starts))


def test_up_may_be_y(teach, urdf):
    env, base = SixJointArm(world=arm.Y_UP), (0, 0, 0, *np.roll(arm.Y_UP.as_quat(), 1))
    assert not failures(attempt(teach(env, robot=Robot(urdf, base=base)), env))


@pytest.mark.parametrize("control", ["targets", "hand"])
def test_it_moves_sideways_only_as_high_as_was_shown(teach, control):
    env = SixJointArm(cubes=2, control=control)
    for trial in attempt(teach(env), env, 4):
        changes = np.flatnonzero(trial.held[1:] != trial.held[:-1])
        away = np.linalg.norm(trial.hand[:, None, :2] - trial.hand[changes, :2], axis=2).min(axis=1) > 0.03
        assert trial.success
        assert trial.hand[away, 2].min() > 0.1  # 0.12 was shown
        assert trial.hand[:, 2].min() > arm.HALF - 0.005


def test_five_demonstrations_do_no_worse_than_one(teach):
    env = SixJointArm(cubes=2, heading=1.5)
    assert not failures(attempt(teach(env, demonstrate(env, 5)), env, 5))
