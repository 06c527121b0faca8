"""A follower with a robot: its settings, warnings, files, batches and commands."""

import warnings
from dataclasses import asdict

import numpy as np
import pytest
import six_joint_arm as arm
from guarded import exported
from six_joint_arm import SixJointArm, attempt, demonstrate

from pidm_agents import PIDM, load_agent, load_onnx
from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings
from pidm_agents.cli.main import main

SHOWN = {"cube0": (0.3, -0.12, 0.2), "goal0": (0.36, 0.12, 0)}
TURNED = [{"cube0": (0.35, 0.15, -0.9), "goal0": (0.27, -0.15, 0)}, SHOWN | {"cube0": (0.4, -0.1, 1.2)}]


def assert_alike(trials, others, atol):
    for trial, other in zip(trials, others, strict=True):
        assert trial.success and other.success
        np.testing.assert_allclose(trial.hand[:100], other.hand[:100], atol=atol)


@pytest.mark.parametrize("control", ["targets", "velocities", "hand"])
def test_it_is_saved_batched_and_exported_without_the_models_file(teach, control, tmp_path):
    agent = teach(env := SixJointArm(control=control), robot=(model := arm.write(tmp_path)))
    model.unlink()
    agent.save(tmp_path / "a.pidm", demos=False)
    batch, loaded = attempt(agent, env, TURNED), load_agent(tmp_path / "a.pidm")
    assert_alike(batch[:1], attempt(loaded, env, TURNED[:1]), 1e-4)
    assert_alike(batch, attempt(exported(loaded, tmp_path), env, TURNED), 1e-3)


def test_a_loaded_agent_learns_again_and_takes_more_demonstrations(placer, tmp_path):
    placer.save(tmp_path / "a.pidm")
    env, loaded = SixJointArm(), load_agent(tmp_path / "a.pidm")
    assert_alike(attempt(placer, env, 1), attempt(loaded.learn(), env, 1), 1e-6)
    loaded.add_demos(demonstrate(env, seed=1001)).learn()
    assert len(loaded.get_demos()) == 2
    assert all(trial.success for trial in attempt(loaded, env, TURNED))


@pytest.mark.parametrize("control", ["targets", "velocities", "hand"])
def test_its_future_is_where_its_action_leads(teach, control):
    agent = teach(env := SixJointArm(control=control, flat=True, sees_hand=control == "hand"))
    seen, own = env.reset(seed=3)[0], slice(7, 10) if control == "hand" else slice(6)
    action, future = agent.predict(seen)[0], agent.predict_future(seen)
    assert future[own] == pytest.approx(env.step(action)[0][own], abs=2e-3)
    assert agent.inverse_action(seen, future) == pytest.approx(action, abs=1e-3)
    future[own] += 0.004
    env.reset(seed=3)
    assert env.step(agent.inverse_action(seen, future))[0][own] == pytest.approx(future[own], abs=2e-3)


def test_changed_constants_take_effect_and_all_are_stored(teach, placer, tmp_path):
    changes, env = {"approach": [0.3, 0.8], "lost": 0.2}, SixJointArm()
    teach(env, follower=changes).save(tmp_path / "a.pidm")
    loaded = load_agent(tmp_path / "a.pidm")
    assert loaded.settings.follower == asdict(FollowerSettings(approach=(0.3, 0.8), lost=0.2))
    usual, late = (attempt(agent, env, TURNED[:1])[0] for agent in (placer, loaded))
    assert late.success
    assert late.hand[15, 1] < usual.hand[15, 1] - 0.02


@pytest.mark.parametrize(
    "changes",
    [
        {"lots": 0.2},
        {"lost": "far"},
        {"lost": -1},
        {"lost": float("nan")},
        {"close": 0},
        {"patience": 2.5},
        {"approach": 0.5},
        {"approach": (0.1, 0.2, 0.3)},
        {"approach": (0.8, 0.2)},
        {"approach": (0.5, 1.5)},
    ],
    ids=str,
)
def test_a_bad_constant_is_refused_by_name(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        PIDM.configure(follower=changes)


def test_it_says_what_it_cannot_follow(teach):
    with pytest.warns(UserWarning, match="cannot follow cube0.*robot="):
        teach(SixJointArm(), robot=None)
    with pytest.warns(UserWarning, match="cannot follow goal0.*points="):
        teach(SixJointArm(), points=["cube0[0:3]"])
    with pytest.warns(UserWarning, match="cannot follow cube0.*leave the design"):
        teach(SixJointArm(), design="servo")


def test_it_says_that_it_cannot_turn_a_hand_that_never_turned(teach):
    class Square(SixJointArm):
        def reset(self, **arguments):
            super().reset(**arguments)
            self.joints[:6] = arm.HOME
            return self._observe(), {}

    env = Square(control="hand", sees_hand=True)
    demos = demonstrate(env, options=SHOWN | {"cube0": (0.3, -0.12, 0)})
    with pytest.warns(UserWarning, match="will not turn with cube0"):
        teach(env, demos, robot=None)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        teach(env, robot=None)


def write_log(env, path, episodes):
    parts = SixJointArm(sees_hand=env.sees_hand).reset()[0]
    pose = ["x", "y", "z", "qw", "qx", "qy", "qz"]
    names = [*arm.NAMES, *(f"{thing}_{it}" for thing in [*parts][1:] for it in pose)]
    lines = [",".join(["episode", *(f"obs_{name}" for name in names), *(f"action_{i}" for i in range(7))])]
    for number, episode in enumerate(demonstrate(env, episodes, options=SHOWN)):
        rows = np.hstack([episode.observations, np.vstack([episode.actions, np.full(7, np.nan)])])
        lines += [",".join(map(str, [number, *row])) for row in rows]
    path.write_text("\n".join(lines) + "\n")
    return str(path)


@pytest.mark.parametrize("control", ["targets", "hand"])
@pytest.mark.parametrize("command", [["train"], ["compare", "--agents", "pidm"]], ids=lambda it: it[0])
def test_a_log_alone_gives_a_file_that_goes_beyond_its_range(command, control, urdf, tmp_path):
    pytest.importorskip("onnxruntime")
    env = SixJointArm(control=control, units="degrees", flat=True, sees_hand=control == "hand")
    log, stored = write_log(env, tmp_path / "log.csv", 1 + (len(command) > 1)), str(tmp_path / "a.pidm")
    assert main([*command, "--demos", log, "--set", f"robot={urdf}", "--out", stored]) == 0
    assert main(["export", stored, "--out", str(tmp_path / "a.onnx")]) == 0
    assert all(trial.success for trial in attempt(load_onnx(tmp_path / "a.onnx"), env, TURNED))
