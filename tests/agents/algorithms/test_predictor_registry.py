import json
import os
import subprocess
import sys

import numpy as np
import plugins
import pytest
import released

from pidm_agents import (
    PIDM,
    evaluate,
    export_onnx,
    list_predictors,
    load_agent,
    load_onnx,
    register_predictor,
)
from pidm_agents.algorithms.pidm import NearestPredictor
from pidm_agents.algorithms.pidm.predictors import PREDICTORS
from pidm_agents.cli.main import main

ELSEWHERE = """
from pidm_agents import load_agent, run_suite
print(load_agent("a.pidm").predict([0.5, -0.5])[0].tolist())
print(run_suite("suite.toml", "out", workers=1).table[["score", "error"]].to_json())
"""
SUITE = """
data = "cursor.npz"
demos = [6]
seeds = 1
rollouts = 5
envs.cursor.id = "toys:Cursor-v0"
agents.pidm.settings = { predictor = "kernel", updates = 100 }
agents.broken = { agent = "pidm", settings.predictor = "bad" }
"""


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(PREDICTORS, "registered", {})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The example, beside a package with a broken predictor."""
    site = tmp_path_factory.mktemp("site")
    plugins.install("kernel-predictor", site)
    plugins.declare(site, "[pidm.predictors]\nbad = no_such_module:Predictor\n")
    return site


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    vars(PREDICTORS).pop("_plugins", None)
    yield
    vars(PREDICTORS).pop("_plugins", None)


def test_the_example_learns_and_works_in_a_fresh_process(installed, cursor_demos, tmp_path):
    agent = PIDM("Cursor-v0", cursor_demos, predictor="kernel", updates=100).learn()
    assert evaluate(agent, "Cursor-v0", 10).mean > -8  # standing still gives -19, the expert -4
    agent.save(tmp_path / "a.pidm")
    cursor_demos.save(tmp_path / "cursor.npz")
    (tmp_path / "suite.toml").write_text(SUITE)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    printed = subprocess.check_output([sys.executable, "-c", ELSEWHERE], env=env, cwd=tmp_path, timeout=240)
    action, results = map(json.loads, printed.splitlines())
    assert action == pytest.approx(agent.predict([0.5, -0.5])[0])
    assert results["score"]["0"] > -10 and "no_such_module" in results["error"]["1"]


@pytest.mark.parametrize("settings", [{}, {"design": "tracking", "k": (2, 1), "train_on": "both"}], ids=str)
def test_the_example_exports(installed, force_demos, tmp_path, settings):
    pytest.importorskip("onnxruntime")
    agent = PIDM(released.make_env("force"), force_demos, predictor="kernel", **settings).learn(5)
    export_onnx(agent, tmp_path / "a.onnx")
    ours, theirs = (released.actions(it, "pidm-force") for it in (agent, load_onnx(tmp_path / "a.onnx")))
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


def test_the_listing_shows_designs_and_predictors_and_which_are_broken(installed, capsys):
    assert main(["list"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert (
        "paper predictor=nearest, steering=full" in shown and "bad unavailable: the predictor 'bad'" in shown
    )
    assert main(["list", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["predictors"] == list_predictors() and result["predictors"][-2:] == ["bad", "kernel"]
    assert "tracking" in result["designs"] and list(result["unavailable_predictors"]) == ["bad"]


class Mine(NearestPredictor):
    """Known only where it is registered."""


def test_a_checkpoint_names_the_predictor_that_it_lacks(cursor_demos, tmp_path):
    with pytest.raises(ValueError, match="call register_predictor on Mine"):
        PIDM("Cursor-v0", cursor_demos, predictor=Mine)
    register_predictor("mine")(Mine)
    PIDM("Cursor-v0", cursor_demos, predictor=Mine).learn(1).save(tmp_path / "a.pidm")
    assert isinstance(load_agent(tmp_path / "a.pidm").policy.predictor, Mine)
    PREDICTORS.registered.clear()
    with pytest.raises(ValueError, match=r"a\.pidm cannot be loaded here: unknown predictor 'mine'"):
        load_agent(tmp_path / "a.pidm")


def test_a_registered_function_loads_by_its_name_and_is_not_exported(cursor_demos, tmp_path):
    register_predictor("halfway", released.halfway)
    agent = PIDM("Cursor-v0", cursor_demos, predictor="halfway").learn(5)
    agent.save(tmp_path / "a.pidm")
    assert released.actions(load_agent(tmp_path / "a.pidm"), "pidm-own") == released.actions(
        agent, "pidm-own"
    )
    pytest.importorskip("onnxruntime")
    with pytest.raises(ValueError, match="its predictor is Python code"):
        export_onnx(agent, tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("name", "item", "message"),
    [("nearest", Mine, "built-in"), ("auto", Mine, "another name"), ("mine", 3, "a Predictor class")],
)
def test_a_wrong_registration_is_named(name, item, message):
    with pytest.raises((ValueError, TypeError), match=message):
        register_predictor(name, item)
