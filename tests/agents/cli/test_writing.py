"""What `pidm train`, `export` and `collect` replace, and what their files give away."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toys import Cursor, to_origin

from pidm_agents import NearestNeighbor, collect, export_onnx, load_agent
from pidm_agents.cli.main import main
from pidm_agents.data.env_options import storable_options
from pidm_agents.io.checkpoint import read_checkpoint, write_checkpoint

TRAIN = "train nearest --env Cursor-v0 --demos takes/a.npz"
PRIVATE = {"config": "/home/ada/robot.yaml", "password": "open-sesame", "pin": 90817263}


@pytest.fixture
def pidm(tmp_path, monkeypatch, capsys, cursor_demos):
    """Runs a command in a folder that holds takes/a.npz. Returns what it printed."""
    monkeypatch.chdir(tmp_path)
    cursor_demos[:2].save("takes/a.npz")

    def run(line, fails=False):
        code = main(line.split())
        out, err = capsys.readouterr()
        assert bool(code) == fails, err
        return out + err

    return run


@pytest.fixture
def lab():
    """The id of another package's environment, which takes paths and passwords."""

    def make(config=None, password=None, pin=None, reward_scale=1.0):
        return Cursor(reward_scale=reward_scale)

    gym.register("Lab-v0", make, max_episode_steps=12)
    yield "Lab-v0"
    del gym.registry["Lab-v0"]


def test_a_checkpoint_is_replaced_only_when_it_is_named(pidm):
    pidm(TRAIN)
    before = Path("agent.pidm").read_bytes()
    assert "--out agent.pidm" in pidm(f"{TRAIN} --seed 1", fails=True)
    pidm(f"{TRAIN} --out other.pidm")
    pidm("train --from other.pidm --demos takes/a.npz", fails=True)
    assert Path("agent.pidm").read_bytes() == before
    pidm(f"{TRAIN} --seed 1 --out agent.pidm")
    assert load_agent("agent.pidm").seed == 1


def test_train_says_what_it_left_out_and_what_the_file_holds(pidm):
    assert "agent.pidm, which holds the demonstrations" in pidm(TRAIN)
    printed = pidm("train --from agent.pidm --demos takes/a.npz --out agent.pidm --no-keep-demos")
    assert "which holds the states and actions" in printed
    assert "leaving out 2 episodes" in printed and "episodes 2, 3: each is a copy" in printed


def test_a_wrong_target_is_refused_before_learning(pidm, monkeypatch):
    monkeypatch.setattr(NearestNeighbor, "learn", None)
    Path("notes.pidm").write_text("mine")
    Path("link.pidm").symlink_to("takes/a.npz")
    for out, cause in {
        "notes.pidm": "not a pidm checkpoint",
        "link.pidm": "not a pidm checkpoint",
        "takes/a.npz": "its source",
        "takes/b.npz": "its source",
        "notes.pidm/a.pidm": "not a folder",
    }.items():
        assert cause in pidm(f"train nearest --demos takes --out {out}", fails=True)


def test_save_replaces_a_checkpoint_even_if_it_is_cut_off_and_nothing_else(pidm, cursor_demos):
    agent = NearestNeighbor("Cursor-v0", cursor_demos).learn()
    with pytest.raises(FileExistsError, match="not a pidm checkpoint"):
        agent.save("takes/a.npz")
    agent.save(path := Path("a.pidm"))
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    agent.save(path)
    assert len(path.read_bytes()) == len(whole)


def test_export_replaces_its_own_files_and_no_other_tools(pidm):
    onnx = pytest.importorskip("onnx")
    pidm(TRAIN)
    pidm("export agent.pidm")
    pidm("export agent.pidm")
    model = onnx.load("agent.onnx")
    del model.metadata_props[:]
    onnx.save(model, "agent.onnx")
    assert "not an ONNX file that pidm exported" in pidm("export agent.pidm", fails=True)
    with pytest.raises(FileExistsError):
        export_onnx(load_agent("agent.pidm"), "agent.onnx")
    assert onnx.load("agent.onnx") == model
    assert "its source" in pidm("export agent.pidm --out agent.pidm", fails=True)


def test_collect_overwrites_only_demonstrations(pidm):
    np.savez("weights.npz", w=np.ones(3))
    pidm("collect --env PIDM-Zigzag-v0 --out weights.npz --overwrite", fails=True)
    assert list(np.load("weights.npz")) == ["w"]
    pidm("collect --env PIDM-Zigzag-v0 --out takes/a.npz --overwrite")


def test_private_options_reach_no_file_and_eval_asks_for_them(pidm, lab):
    pytest.importorskip("onnx")
    env = gym.make(lab, reward_scale=0.0, **PRIVATE)
    NearestNeighbor(env, collect(env, to_origin, 2)).learn().save("agent.pidm")
    pidm("export agent.pidm")
    for file in ("agent.pidm", "agent.onnx"):
        assert not [value for value in PRIVATE.values() if str(value).encode() in Path(file).read_bytes()]
        for named in ("", f"--env {lab}"):
            assert "--env-arg password=VALUE" in pidm(f"eval {file} {named}", fails=True)
    given = " ".join(f"--env-arg {name}={value}" for name, value in PRIVATE.items())
    assert "score 0.000" in pidm(f"eval --episodes 2 {given}")


def test_an_earlier_releases_private_options_are_used_but_not_passed_on(pidm, lab):
    pytest.importorskip("onnx")
    NearestNeighbor(lab, collect(lab, to_origin, 2)).learn().save("agent.pidm")
    header, tensors = read_checkpoint("agent.pidm")
    header["task"]["options"] = PRIVATE
    write_checkpoint("agent.pidm", header, tensors)
    pidm("eval --episodes 2")
    pidm("export agent.pidm")
    load_agent("agent.pidm").save("again.pidm")
    assert b"sesame" not in Path("agent.onnx").read_bytes() + Path("again.pidm").read_bytes()


def test_a_task_named_by_a_path_keeps_only_the_files_name(lab):
    task = replace(NearestNeighbor(lab, collect(lab, to_origin)).task, name="/home/ada/pour.yaml")
    assert task.to_json()["name"] == "pour.yaml"
    assert task.differs_from("pour.yaml", lab) is None


@pytest.mark.parametrize(
    ("env_id", "kept", "withheld"),
    [
        ("PIDM-Navigation-v0", {"layout": "#@a#\n####"}, {}),
        ("FrozenLake-v1", {"map_name": "8x8", "desc": ["SF", "FG"]}, {"xml_file": "/a/b.xml"}),
        ("Cursor-v0", {"mass": 2.5, "size": [3, 4], "keypoints": 4, "support": 1}, {"mode": "hard"}),
        ("Cursor-v0", {"use_password": True}, {"apiKey": 7, "robot_pin": 7, "login": {"name": "ada"}}),
    ],
)
def test_which_options_a_file_holds(env_id, kept, withheld):
    assert storable_options(env_id, kept | withheld) == kept


def test_eval_does_not_drop_a_wrapper_unasked(pidm, cursor_demos):
    NearestNeighbor(gym.wrappers.ClipAction(gym.make("Cursor-v0")), cursor_demos).learn().save("agent.pidm")
    assert "the wrapper ClipAction" in pidm("eval", fails=True)
    assert "plays unwrapped" in pidm("eval --env Cursor-v0 --episodes 2")
