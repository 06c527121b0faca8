"""An arm with a model, when things move, grips fail, trackers glitch and servos are cheap."""

import numpy as np
import pytest
import six_joint_arm as arm
from six_joint_arm import SixJointArm, attempt, demonstrate

from pidm_agents import Demonstrations

SHOWN = {"cube0": (0.3, -0.12, 0.2), "goal0": (0.36, 0.12, 0)}
CONTROLS = ["targets", "velocities", "hand"]


def succeed(trials):
    return [trial.success for trial in trials] == [True] * len(trials)


def patient(**options):
    env = SixJointArm(**options)
    env.limit *= 2
    return env


@pytest.fixture(scope="module")
def agents(teach):
    return {control: teach(SixJointArm(control=control)) for control in CONTROLS}


def shift(env, name, way):
    env.poses[name] = env.poses[name][0] + way, env.poses[name][1]


def cube_moves(env):
    if env.steps == 25:
        shift(env, "cube0", (0.04, -0.05, 0))


def goal_moves(env):
    if env.steps == 85:
        shift(env, "goal0", (-0.04, 0.05, 0))


def cube_slips_away(env):
    if env.joints[6] < 0.6 and not hasattr(env, "slipped"):
        env.slipped = True
        shift(env, "cube0", (0.03, 0.03, 0))


def cube_drops(env):
    env.carried = getattr(env, "carried", 0) + bool(env.held)
    if env.carried == 22 and env.held:
        env.held = None
        shift(env, "cube0", (0, 0, arm.HALF - env.poses["cube0"][0][2]))


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("event", [cube_moves, goal_moves, cube_slips_away, cube_drops])
def test_it_follows_what_moves_and_tries_again(agents, control, event):
    trials = attempt(agents[control], patient(control=control), 2, event)
    assert succeed(trials)
    assert max(abs(np.diff(trial.joints[:, :6], axis=0)).max() for trial in trials) < 0.15


def test_only_the_cube_that_was_dropped_is_fetched_again(teach):
    def second_drops(env):
        if env.held and env.held[0] == "cube1":
            cube = env.poses["cube1"][0]
            env.carried = getattr(env, "carried", 0) + 1
            if env.carried == 22:
                env.held = None
                shift(env, "cube1", (0, 0, arm.HALF - cube[2]))

    for trial in attempt(teach(env := patient(cubes=2)), env, 2, second_drops):
        assert trial.success
        assert "cube0" not in trial.held[(trial.held == "cube1").argmax() :]


@pytest.mark.parametrize("fumble", ["nudge", "miss"])
def test_a_fumble_in_the_demonstration_does_no_harm(teach, fumble):
    class Fumbled(SixJointArm):
        def grip_of(self, cube):
            return super().grip_of(cube) + (fumble == "miss" and self.steps == 0) * np.array([0.025, 0, 0])

    demos = demonstrate(Fumbled(), options=SHOWN, moves=[("cube0", (0.01, 0.02, 0)), ("cube0", "goal0")])
    assert succeed(attempt(teach(env := patient(), demos), env))


def late(seen):
    return seen[max(len(seen) - 4, 0)] | {"joints": seen[-1]["joints"]}


def glitching(seen):
    return seen[-1] | {
        "cube0": seen[-1]["cube0"] + np.float32([0.2, -0.1, 0.1, 0, 0, 0, 0]) * (len(seen) % 17 == 0)
    }


def stale_first(seen):
    return seen[-1] | {"cube0": seen[-1]["cube0"] + np.float32([0.1, 0.15, 0, 0, 0, 0, 0]) * (len(seen) == 1)}


def dropping_out(seen):
    return seen[-1] | {"cube0": seen[-1]["cube0"] * (len(seen) % 25 < 19)}


def hidden_in_the_hand(seen):
    return seen[-1] | {"cube0": seen[-1]["cube0"] * (not 55 < len(seen) < 90)}


def unseen_at_first(seen):
    return seen[-1] | {"cube0": seen[-1]["cube0"] * (len(seen) > 10)}


def noisy(seen):
    noise = np.random.default_rng(len(seen)).normal(0, 0.002, 7).astype(np.float32)
    return seen[-1] | {"cube0": seen[-1]["cube0"] + noise}


READINGS = [late, glitching, stale_first, dropping_out, hidden_in_the_hand, unseen_at_first, noisy]


@pytest.mark.parametrize("reading", READINGS)
def test_bad_readings_in_a_rollout(placer, reading):
    assert succeed(attempt(placer, SixJointArm(), 2, reading=reading))


@pytest.mark.parametrize("reading", READINGS)
def test_bad_readings_in_the_demonstration(teach, reading):
    shown = demonstrate(env := SixJointArm(), options=SHOWN)[0]
    seen = [{key: part[t] for key, part in shown.observations.items()} for t in range(len(shown) + 1)]
    seen = arm.stacked([reading(seen[: t + 1]) for t in range(len(seen))])
    agent = teach(env, Demonstrations.from_arrays([seen], [shown.actions]))
    assert succeed(attempt(agent, env, 2, reading=reading))
    assert succeed(attempt(agent, env, 2))


@pytest.mark.parametrize("control", CONTROLS)
def test_an_arm_that_is_held_is_waited_for(agents, control):
    def held(env):
        if env.steps == 12:
            env.stuck = env.joints[:6].copy()
        if 12 < env.steps < 90:
            env.joints[:6] = env.stuck

    (trial,) = attempt(agents[control], patient(control=control), 1, held)
    assert trial.success
    assert trial.joints[:90, 6].min() > 0.9  # it does not grip the air
    assert abs(np.diff(trial.joints[89:, :6], axis=0)).max() < 0.15


@pytest.mark.parametrize("control", CONTROLS)
def test_it_eases_in_from_a_distant_pose(agents, control):
    start = arm.HOME + np.array([1.0, -0.4, 0.2, 0.4, -0.3, -1.0])

    def elsewhere(env):
        env.joints[:6] = start if env.steps == 0 else env.joints[:6]

    (trial,) = attempt(agents[control], patient(control=control), 1, elsewhere)
    assert trial.success
    assert abs(np.diff(trial.joints[:, :6], axis=0, prepend=[start])).max() < 0.15
    assert trial.hand[:, 2].min() > arm.HALF - 0.005


def test_zero_offsets_and_sag(teach):
    env = SixJointArm(zeros=np.radians([1, -1, 2, -1, 1, 2]), sag=[0, -0.04, -0.03, 0, -0.01, 0])
    assert succeed(attempt(teach(env), env, 4))


def test_sag_that_the_demonstration_lacked(placer):
    assert succeed(attempt(placer, SixJointArm(sag=[0, -0.03, -0.02, 0, -0.01, 0])))


@pytest.mark.parametrize("lit", [25, 120])
def test_it_waits_for_a_lamp(teach, lit):
    class Lamp(SixJointArm):
        at = 45

        def _parts(self):
            return super()._parts() | {"lamp": np.float32([self.steps >= self.at])}

    plain, env = demonstrate(Lamp(), options=SHOWN)[0], Lamp()
    seen = [env.reset(seed=1000, options=SHOWN)[0]]
    actions = np.insert(plain.actions, [22] * 26, plain.actions[21], axis=0)  # a rest above the cube
    seen += [env.step(action)[0] for action in actions]
    agent = teach(env, Demonstrations.from_arrays([arm.stacked(seen)], [actions]))
    env.at, env.limit = lit, 300
    for trial in attempt(agent, env, 2):
        assert trial.success
        assert trial.hand[:lit, 2].min() > 0.11


@pytest.mark.parametrize("control", ["targets", "velocities"])
def test_a_cube_out_of_reach_is_novel_and_the_arm_stays_calm(agents, control):
    env, far = SixJointArm(control=control), SHOWN | {"cube0": (0.75, -0.4, 0)}
    assert agents[control].novelty(env.reset(options=far)[0]) > 1
    (trial,) = attempt(agents[control], env, [far])
    assert abs(np.diff(trial.joints[:, :6], axis=0)).max() < 0.15
    assert (abs(trial.joints[:, :6]) < arm.LIMITS).all()


def test_zeros_are_fitted_only_where_carried_objects_slip(teach):
    zeros = np.radians([0, -3, -3, 0, 3, 0])
    found = teach(SixJointArm(cubes=3, zeros=zeros)).settings.robot.zeros
    assert np.linalg.norm(found + zeros) < np.linalg.norm(zeros) / 2
    assert teach(SixJointArm(cubes=3)).settings.robot.zeros == "auto"
