"""Checkpoints and ONNX files of earlier releases open, and give the actions that they gave."""

import json

import numpy as np
import pytest
import released
import stored_designs
from released import CASES, FOLDER
from released_agent import Clock
from scipy.spatial.distance import cdist

from pidm_agents import load_agent, load_onnx
from pidm_agents.algorithms.pidm import DESIGNS
from pidm_agents.algorithms.pidm.designs import FOLLOWERS
from pidm_agents.algorithms.replay import Replay

RECORDED = json.loads((FOLDER / "recorded.json").read_text())


def assert_as_recorded(agent, case, tolerance):
    found = {
        "actions": released.actions(agent, case),
        "sampled": released.actions(agent, case, deterministic=False),
        "scores": released.scores(agent, case),
    }
    for key, values in found.items():
        close = np.isclose(values, RECORDED[case][key], rtol=tolerance, atol=tolerance)
        assert close.mean() >= released.share_alike(case), key


@pytest.mark.parametrize("case", CASES)
def test_a_version_1_checkpoint_gives_its_actions_and_scores(case):
    load = Replay.load if case == "replay" else load_agent
    assert_as_recorded(load(FOLDER / f"{case}.pidm", **released.own_parts(case)), case, 1e-3)


@pytest.mark.parametrize(("case", "file"), [("pidm-force", "clock-force"), ("pidm-shift", "clock-pan")])
def test_another_packages_version_1_checkpoint_gives_its_actions(case, file):
    expected = json.loads((FOLDER / "clock.json").read_text())[case]
    np.testing.assert_allclose(
        released.actions(Clock.load(FOLDER / f"{file}.pidm"), case), expected, atol=1e-3
    )


def assert_repeats_its_rollout(policy, design, folder=stored_designs.FOLDER):
    with np.load(folder / "rollouts.npz") as stored:
        seen, expected, novelty = (
            stored[f"{design}/{key}"] for key in ("observations", "actions", "novelty")
        )
    actions, state = [], None
    for observation in seen:
        action, state = policy.predict(observation, state)
        actions.append(action)
    # Some frames of the view-shift task are identical, and rounding picks one.
    assert np.isclose(actions, expected, atol=1e-3).mean() >= (0.9 if design == "view-shift" else 1)
    np.testing.assert_allclose(policy.novelty(seen), novelty, atol=1e-2)


@pytest.mark.parametrize("design", [design for design in DESIGNS if design not in FOLLOWERS])
def test_a_version_2_checkpoint_of_each_design_gives_its_actions(design, tmp_path):
    agent = load_agent(stored_designs.FOLDER / f"{design}.pidm")
    assert agent.settings.design == design and len(agent.get_demos()) > 0
    assert_repeats_its_rollout(agent, design)
    agent.save(tmp_path / "again.pidm")
    assert_repeats_its_rollout(load_agent(tmp_path / "again.pidm"), design)


@pytest.mark.parametrize("file", ["relative", "servo", "servo-no-demos"])
def test_a_version_2_follower_goes_the_way_that_it_did(file):
    agent, design = load_agent(stored_designs.FOLDER / f"{file}.pidm"), file.split("-")[0]
    assert agent.settings.design == design and (agent.get_demos() is None) == (file != design)
    with np.load(stored_designs.FOLDER / "rollouts.npz") as stored:
        before = stored[f"{design}/observations"]
    now = stored_designs.rollout(agent, design)[0]
    assert abs(len(now) - len(before)) <= 3
    assert cdist(before, now).min(axis=1).max() < 0.07 and np.abs(now[-1] - before[-1]).max() < 0.02


@pytest.mark.parametrize("design", stored_designs.EXPORTED)
def test_a_version_2_onnx_file_gives_its_actions(design):
    pytest.importorskip("onnxruntime")
    assert_repeats_its_rollout(load_onnx(stored_designs.FOLDER / f"{design}.onnx"), design)


@pytest.mark.parametrize(
    "file", ["relative.pidm", "relative.onnx", "servo.pidm", "servo.onnx", "view-shift.pidm"]
)
def test_a_version_3_file_gives_its_actions(file):
    path = stored_designs.VERSION_3 / file
    if path.suffix == ".onnx":
        pytest.importorskip("onnxruntime")
    assert_repeats_its_rollout(
        (load_onnx if path.suffix == ".onnx" else load_agent)(path), path.stem, path.parent
    )
