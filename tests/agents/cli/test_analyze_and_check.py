import json
from dataclasses import replace

import gymnasium as gym
import pytest
import typer
from PIL import Image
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
    assert (result["faults"], result["notes"], result["forecast"]["pays"]) == ([], [], True)
