import json
import sys

import numpy as np
import pytest
from PIL import Image

from pidm_agents import Demonstrations, load_agent
from pidm_agents.cli.main import main
from pidm_agents.data import published


@pytest.fixture
def pidm(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Gives its JSON or, if it `fails`, its one line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, fails=False):
        code = main([*line.split(), "--json"])
        out, err = capsys.readouterr()
        assert bool(code) == fails, err
        assert not fails or (err.startswith("Error: ") and err.count("\n") == 1)
        return err if fails else json.loads(out)

    return run


def test_from_the_human_data_to_a_gif(pidm, data_dir):
    assert pidm("train pidm --env PIDM-Maze-v0 --demos human")["episodes"] == 50
    assert pidm("eval --episodes 10 --gif maze.gif")["mean"] >= 0.95
    with Image.open("maze.gif") as gif:
        assert gif.n_frames > 50 and gif.size == (400, 400)


def test_a_checkpoint_remembers_a_users_layout(pidm, tmp_path):
    (tmp_path / "room.txt").write_text("########\n#......#\n#.@..a.#\n#......#\n#.b....#\n########\n")
    env = "--env PIDM-Navigation-v0 --env-arg layout=@room.txt"
    assert pidm(f"collect {env} --expert noisy --episodes 2")["returns"] == [2, 2]
    assert "exists" in pidm(f"collect {env}", fails=True)
    assert (
        pidm(f"train {env} --demos demos.npz --episodes 1 --set batch_size=64")["settings"]["batch_size"]
        == 64
    )
    assert np.median(pidm("eval --episodes 5")["returns"]) == 2
    assert pidm(f"eval {env} --expert planner --episodes 2")["mean"] == 1


@pytest.mark.parametrize("name", [name for name, entry in published.PUBLISHED.items() if entry.task is None])
def test_every_public_set_trains_without_an_environment(pidm, data_dir, name):
    line = f"train --demos {name} --episodes {min(published.PUBLISHED[name].episodes, 3)} --steps 3"
    if name == "mountaincar_human":
        assert "--actions discrete" in pidm(line, fails=True)
        line += " --actions discrete"
    note, *found, design = pidm(line)["notes"]
    assert ("Discrete" in note) == ("car" in name) and design.startswith("The design is")
    starts = {"pusht": ["The points are 0:2; 2:4"], "g1": ["No robot is used, as the robot 'Unitree_G1"]}
    assert all(text.startswith(start) for text, start in zip(found, starts.get(name, []), strict=True))


def test_without_an_environment_actions_keep_to_the_recorded_range(pidm):
    Demonstrations.from_arrays([np.arange(30.0)], [np.arange(30) * 3.0]).save("log.npz")
    pidm("train --demos log.npz --steps 50")
    assert 0 <= load_agent("agent.pidm").predict(np.array([50.0]))[0] <= 87
    assert "--env" in pidm("eval", fails=True)
    assert "its source" in pidm("train --demos log.npz --out log.npz", fails=True)


def test_compare_keeps_the_best_and_scores_it_afresh(pidm, maze_demos):
    maze_demos[:1].save("maze.npz")
    result = pidm("compare --env PIDM-Maze-v0 --demos maze.npz --agents nearest pidm --rollouts 10")
    assert result["best"] == "pidm" and result["agents"]["nearest"]["difference_interval"][1] < 0
    assert result["fresh"]["lengths"] != result["agents"]["pidm"]["lengths"]
    assert type(load_agent(result["path"])).__name__ == "PIDM"


def test_demo_goes_on_without_imitation(pidm, monkeypatch):
    monkeypatch.setitem(sys.modules, "imitation.algorithms.bc", None)
    result = pidm("demo")
    assert list(result["agents"]) == ["pidm", "nearest"] and "imitation" in result["skipped"]["bc"]
    assert result["agents"]["pidm"]["mean"] >= 0.95 and Image.open(result["picture"]).size == (900, 330)
    assert "imitation" in pidm("list")["unavailable"]["bc"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "'trian'"),
        ("train pidm --env PIDM-Maze-v0", "give --demos"),
        ("train pidm --env PIDM-Maze-v0 --demos human", "pidm data fetch maze_human"),
        ("train pidm --env PIDM-Mase-v0 --demos human", "PIDM-Maze"),
        ("train pidm --env CartPole-v1 --demos nothing.csv", "nothing.csv does not exist"),
        ("eval", "agent.pidm"),
        ("collect --env CartPole-v1", "no built-in expert"),
        ("collect --env PIDM-Maze-v0 --episodes many", "--episodes"),
        ("bench navigaton --out x", "did you mean 'navigation'"),
        ("bench navigation --out x --envs Mase", "unknown environment"),
        ("bench navigation --out x --demos 1 0", "demos must be above 0"),
        ("bench --out x --demos=1 0 navigation", "demos must be above 0"),
        ("collect --env FrozenLake-v1 --env-arg map_name=9x9", "'9x9'"),
        ("report .", "run.json"),
    ],
)
def test_a_mistake_gets_one_line(pidm, monkeypatch, tmp_path, line, message):
    monkeypatch.delenv("PIDM_DATA_DIR", raising=False)
    monkeypatch.setattr(published, "cache_dir", lambda: tmp_path)
    assert message in pidm(line, fails=True)


@pytest.mark.parametrize(
    "line",
    [
        "train nearest --env PIDM-Maze-v0 --demos=~/maze.npz --out=~/{}",
        "compare --env PIDM-Maze-v0 --demos maze.npz --out {}",
        "collect --env PIDM-Maze-v0 --out=~/{}",
        "eval --gif=~/{}",
        "export agent.pidm --out {}",
    ],
)
def test_no_command_replaces_a_file_of_another_kind(pidm, maze_demos, tmp_path, monkeypatch, line):
    monkeypatch.setenv("HOME", str(tmp_path))
    maze_demos.save("maze.npz")
    (tmp_path / "notes.py").write_text("mine")
    pidm("train nearest --env PIDM-Maze-v0 --demos maze.npz")
    for name in ("maze.npz", "notes.py"):
        before = (tmp_path / name).read_bytes()
        pidm(line.format(name), fails=True)
        assert (tmp_path / name).read_bytes() == before
