import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import typer
from PIL import Image
from toys import Panner
from typer.testing import CliRunner

from pidm_agents import collect
from pidm_agents.cli.analyze import analyze
from pidm_agents.cli.check import check
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.repair import shift_actions

app = typer.Typer()
app.command()(analyze)
app.command()(check)

ZIGZAG = "--env", "PIDM-Zigzag-v0"


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def demos():
    return collect(gym.make(ZIGZAG[1]), "noisy", episodes=3, seed=0)


@pytest.fixture
def file(demos, tmp_path):
    demos.save(tmp_path / "demos.npz")
    return tmp_path / "demos.npz"


def test_analyze_draws_three_figures(file, tmp_path):
    options = "--clusters", 30, "--fans", 12, "--set", "updates=30", "--out", tmp_path / "new", "--json"
    result = json.loads(run("analyze", file, *ZIGZAG, *options))
    assert 0 < result["delta"] < result["variance_given_state"] < result["action_variance"]
    assert sum(cluster["size"] for cluster in result["clusters"]) == result["steps"]
    assert result["idm_input"] == "state+future"
    assert -1 <= result["pearson"] <= 1
    assert [Image.open(path).format for path in result["figures"]] == ["PNG"] * 3


def test_analyze_takes_dict_observations_and_ids_with_no_environment(demos, tmp_path):
    episodes = [
        replace(e, observations={"at": e.observations[:, :2]}, actions=(e.actions[:, 0] > 0.5).astype(int))
        for e in demos
    ]
    path = tmp_path / r"$\broken{$.npz"  # the title: not a formula
    Demonstrations(episodes).save(path)
    assert run("analyze", path, "--clusters", 10).startswith("Δ = 0.")
    run("analyze", path, "--columns", 0, 1, "--clusters", 10, "--set", "updates=5", "--out", tmp_path)
    assert {p.name for p in tmp_path.glob("*.png")} == {"delta.png", "fans.png", "correlation.png"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "figures"], "--columns 0 1"),
        (["--columns", 0, 99], "from 0 to 19"),
        (["--columns", 1, 1], "two different"),
        (["--set", "updates=5"], "needs --columns"),
        ([*ZIGZAG, "--set", "seed=1"], "unknown setting"),
        ([*ZIGZAG, "--set", "k=2"], "--k"),
        (["--env", "PIDM-Maze-v0"], "of Zigzag, not Maze"),
        (["--env-arg", "noise=1"], "needs --env"),
    ],
)
def test_analyze_refuses_a_slip_by_name(file, words, message):
    with pytest.raises(ValueError, match=message):
        run("analyze", file, "--clusters", 10, *words)


def test_check_names_the_option_that_repairs_a_file(demos, file):
    shift_actions(demos, -1).save(file)
    assert "--read shift_actions=1" in run("check", file)
    result = json.loads(run("check", file, *ZIGZAG, "--read", "shift_actions=1", "--json"))
    assert (result["faults"], result["notes"]) == ([], [])


@pytest.fixture(scope="module")
def pan():
    return collect("Pan-v0", Panner(), 2, seed=0)


def beside_a_state(demos):
    def both(e):
        return {"arm": np.r_[0, e.actions.cumsum()], "camera": e.observations}

    return Demonstrations([replace(e, observations=both(e)) for e in demos])


@pytest.mark.parametrize(
    ("form", "env", "legend"),
    [
        (lambda demos: demos, ("--env", "Pan-v0"), "0 to 63 for the principal components of the image"),
        (beside_a_state, (), "0 for ['arm']; 1 to 64 for the principal components of ['camera']"),
    ],
)
def test_both_commands_take_images(pan, tmp_path, form, env, legend):
    shift_actions(form(pan), -2).save(path := tmp_path / "pan.npz")
    assert "--read shift_actions=2" in run("check", path, *env)
    words = path, *env, "--read", "shift_actions=2", "--json"
    result = json.loads(run("check", *words))
    assert (result["faults"], result["policy"]["design"]) == ([], "view-shift")
    options = "--clusters", 10, "--fans", 8, "--set", "updates=30", "--out", tmp_path
    result = json.loads(run("analyze", *words, *options))
    assert result["variance_given_state"] < result["action_variance"]
    assert legend in result["notes"][0]
    assert "camera moves" in result["notes"][1]
    assert [Image.open(path).format for path in result["figures"]] == ["PNG"] * 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--columns", 0, 64], "0 to 63 for the principal components"),
        (["--set", "encoder_size=8"], "takes no encoder"),
        (["--set", "idm_input=shift"], "no shifts"),
    ],
)
def test_analyze_refuses_a_slip_about_images(pan, tmp_path, words, message):
    pan.save(tmp_path / "pan.npz")
    with pytest.raises(ValueError, match=message):
        run("analyze", tmp_path / "pan.npz", "--clusters", 10, *words)
