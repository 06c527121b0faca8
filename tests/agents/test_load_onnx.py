"""Exported files as policies."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import released
from gymnasium import spaces
from released import CASES, FOLDER
from toys import Echo

from pidm_agents import PIDM, collect, export_onnx, load_agent, load_onnx
from pidm_agents.algorithms.replay import Replay
from pidm_agents.cli.main import main
from pidm_agents.data import trees

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

RECORDED = json.loads((FOLDER / "recorded.json").read_text())
WITHOUT_TORCH = """
import sys
from pidm_agents import evaluate, load_onnx
policy = load_onnx(sys.argv[1])
scores = evaluate(policy, "MountainCar-v0", 2).scores
print(policy.predict([0.0, 0.0])[0].shape, len(scores), "torch" in sys.modules)
"""


def assert_acts_alike(agent, exported, env, share=1):
    """On this `share` of the steps of two whole episodes of the agent's. Each carries its own state."""
    states, alike = [None, None], []
    for episode in collect(env, agent, 2, seed=4):
        for step in range(len(episode)):
            seen = trees.take(episode.observations, step)
            (ours, states[0]), (theirs, states[1]) = (
                policy.predict(seen, state, np.array([step == 0]))
                for policy, state in zip((agent, exported), states, strict=True)
            )
            assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype)
            alike.append(np.allclose(theirs, ours, atol=1e-3))
    assert np.mean(alike) >= share


@pytest.mark.parametrize("case", [case for case in CASES if not released.own_parts(case)])
def test_every_agent_exports_and_plays_whole_episodes_alike(case, tmp_path):
    agent = (Replay.load if case == "replay" else load_agent)(FOLDER / f"{case}.pidm")
    export_onnx(agent, tmp_path / "a.onnx")
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)
    assert_acts_alike(
        agent, load_onnx(tmp_path / "a.onnx"), released.make_env(CASES[case][1]), released.share_alike(case)
    )


@pytest.mark.parametrize("case", sorted(file.stem for file in FOLDER.glob("*.onnx")))
def test_a_released_file_gives_its_actions_and_scores_and_has_todays_names(case, tmp_path):
    stored = load_onnx(FOLDER / f"{case}.onnx")
    np.testing.assert_allclose(released.actions(stored, case), RECORDED[case]["actions"], atol=1e-3)
    np.testing.assert_allclose(released.scores(stored, case), RECORDED[case]["scores"], rtol=1e-3)
    export_onnx(load_agent(FOLDER / f"{case}.pidm"), tmp_path / "a.onnx")
    then, now = (onnx.load(file).graph for file in (FOLDER / f"{case}.onnx", tmp_path / "a.onnx"))
    assert (now.input[: len(then.input)], now.output[: len(then.output)]) == (then.input[:], then.output[:])
    assert {given.name for given in now.input[len(then.input) :]} <= {given.name for given in now.initializer}


@pytest.mark.parametrize(
    "settings", [{"design": "view-shift", "predictor": "average"}, {"history": 2}], ids=str
)
def test_images_of_each_form_among_other_parts(settings, tmp_path):
    parts = {
        "grey": spaces.Box(0, 255, (20, 24), np.uint8),
        "arm": spaces.Discrete(3),
        "floats": spaces.Box(0, 1, (3, 17, 16)),
    }
    env = Echo(spaces.Dict(parts), spaces.Box(-1, 1, (1,)))
    demos = collect(env, lambda seen: np.float32([seen["arm"] - 1]), 4)
    agent = PIDM(env, demos, components=5, **released.TINY, **settings).learn()
    assert export_onnx(agent, tmp_path / "a.onnx").inputs["observations.grey"] == (20, 24)
    assert_acts_alike(agent, load_onnx(tmp_path / "a.onnx"), env)


def test_an_own_encoder_is_refused(tmp_path):
    agent = load_agent(FOLDER / "bc-encoder.pidm", **released.own_parts("bc-encoder"))
    with pytest.raises(ValueError, match="your own encoder, corners, is Python code"):
        export_onnx(agent, tmp_path / "a.onnx")


def test_running_a_file_imports_no_torch():
    command = [sys.executable, "-c", WITHOUT_TORCH, FOLDER / "nearest-vote.onnx"]
    assert subprocess.check_output(command, text=True, timeout=240) == "() 2 False\n"


def test_the_eval_command_takes_a_file(capsys):
    words = ["eval", str(FOLDER / "pidm-window.onnx"), "--episodes", "2", "--seed", "1", "--json"]
    assert main(words) == 0
    assert json.loads(capsys.readouterr().out)["scores"] == pytest.approx(
        RECORDED["pidm-window"]["scores"], 1e-3
    )
    assert main([*words, "--device", "cuda"]) == 1 and "runs on the CPU" in capsys.readouterr().err


def test_bad_input_is_named():
    policy = load_onnx(FOLDER / "nearest-vote.onnx")
    for arguments, message in [
        (([0, np.nan],), "NaN"),
        (([0] * 3,), "shape"),
        (([0, 0], None, None, False), "sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            policy.predict(*arguments)


def test_a_file_that_cannot_be_run_is_named(tmp_path):
    path, model = tmp_path / "a.onnx", onnx.load(FOLDER / "pidm-force.onnx")
    with pytest.raises(FileNotFoundError, match="`pidm export` writes"):
        load_onnx(path)
    with pytest.raises(ValueError, match="a checkpoint, which load_agent"):
        load_onnx(shutil.copy(FOLDER / "pidm-force.pidm", path))
    for header, message in [
        ({}, "not as `pidm export` writes"),
        ({"format": "pidm-onnx", "version": 9}, "upgrade"),
    ]:
        onnx.helper.set_model_props(model, {"pidm": json.dumps(header)})
        onnx.save(model, path)
        with pytest.raises(ValueError, match=message):
            load_onnx(path)
