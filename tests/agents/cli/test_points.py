"""Points and angles on the command line."""

import json
import shlex

import gymnasium as gym
import pytest
from tabletop import NAMES, POINTS, Carry, carried, write_log

from pidm_agents import PIDM, Demonstrations, load_agent, load_demos
from pidm_agents.analysis.faults import check_demos
from pidm_agents.cli.main import main

NAMED = [",".join(NAMES[i : i + 3]) for i in (1, 4, 7)]


@pytest.fixture
def pidm(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(gym.registry, "Carry-v0", gym.envs.registration.EnvSpec("Carry-v0", "tabletop:Carry"))
    load_demos(write_log(carried(3), tmp_path / "log.csv"), observations=NAMES).save("log.npz")

    def run(line, code=0):
        assert main(shlex.split(line)) == code, capsys.readouterr().err
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return run


@pytest.mark.parametrize("env", ["", "--env Carry-v0"])
def test_check_prints_the_points_that_pidm_finds(pidm, env):
    settings, text = PIDM(Carry(), load_demos("log.npz")).settings, pidm(f"check log.npz {env}")
    result = json.loads(pidm(f"check log.npz {env} --json"))
    assert tuple(result["landmarks"]["points"]) == settings.points == POINTS
    assert result["landmarks"]["design"] == settings.design == result["policy"]["design"] == "relative"
    assert f"points={json.dumps(NAMED)}" in text and "PIDM will use the design 'relative'" in text


def test_train_takes_the_option_that_check_prints(pidm):
    option = pidm("check log.npz").split("To correct them: ")[1].splitlines()[0]
    text = pidm(f"train --demos log.csv --read observations={','.join(NAMES)} {option} --set angles=grip")
    settings = load_agent("agent.pidm").settings
    assert (settings.points, settings.angles) == (POINTS, ("angle=0",)) and "1:4; 4:7; 7:10" in text


def test_check_says_why_it_found_no_points(pidm, maze_demos):
    maze_demos.save("maze.npz")
    text, design = pidm("check maze.npz --env PIDM-Maze-v0"), PIDM("PIDM-Maze-v0", maze_demos).settings.design
    assert "No points: the task has stages" in text and f"will use the design {design!r}" in text


def test_check_tries_declared_points_and_angles(pidm):
    text = pidm("check log.npz --set 'points=tcp_*; 7:' --set 'angles=grip period=360'")
    assert '["1:4", "7:10"]' in text and 'angles=["angle=grip period=360"]' in text
    assert "'8:11' lies outside" in pidm("check log.npz --set 'points=1:4; 8:11'", code=1)
    assert "did you mean 'points'" in pidm("check log.npz --set point=1:4", code=1)


def test_a_checkup_of_data_that_pidm_refuses_says_so():
    checkup = check_demos(Demonstrations.from_arrays(carried(1).observations))
    assert checkup.policy is None and "no actions" in checkup.notes[-1]


@pytest.mark.parametrize(
    ("typed", "points"),
    [("1:4;goal_*", ("1:4", "7:10")), ('["1:4", [4, 5, 6]]', POINTS[:2]), ("none", ()), ("[]", ())],
)
def test_compare_gives_every_candidate_the_points(pidm, typed, points):
    pidm(f"compare --env Carry-v0 --demos log.npz --agents nearest --rollouts 2 --set 'points={typed}'")
    assert load_agent("agent.pidm").settings.points == points


def test_bench_gives_every_agent_the_points(pidm, tmp_path):
    suite = 'demos = [1]\nseeds = 1\nrollouts = 2\nagents = ["pidm"]\n[envs.Carry-v0]\ndata = "log.npz"\n'
    (tmp_path / "suite.toml").write_text(suite)
    line = "bench suite.toml --workers 1 --json --out runs --set "
    assert json.loads(pidm(line + "'points=tcp_*; cube_*; goal_*'"))["means"][0]["score"] == 1
    pidm(line + "'points=tcp_*; cup_*'", code=1)
    assert "unknown name 'cup_*'" in (tmp_path / "runs/results.csv").read_text()
