import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from tabletop import NAMES, POINTS, Carry, carried, write_log

from pidm_agents import PIDM, Demonstrations, load_agent, load_demos
from pidm_agents.data import repair
from pidm_agents.data.save import save_demos
from pidm_agents.preprocess.preparation import Rearranged


@pytest.fixture
def log(tmp_path):
    return load_demos(write_log(carried(), tmp_path / "log.csv"), observations=NAMES)


def test_a_logs_names_declare_points(log, tmp_path):
    agent = PIDM(Carry(), log, points=[["tcp_x", "tcp_y", "tcp_z"], "cube_x,cube_y,cube_z", "goal_*"]).learn()
    agent.save(tmp_path / "a.pidm")
    assert agent.settings.points == load_agent(tmp_path / "a.pidm").settings.points == POINTS


def test_names_are_kept_and_are_no_part_of_the_digest(log):
    bare = replace(log, observation_names=())
    kept = [log[:1], log[[1]], log.sample(1), log + log, bare + log, log.without_actions()]
    kept += [repair.shift_actions(log), repair.trim_idle(log), repair.end_at(log, 0, 1), repair.flatten(log)]
    assert {demos.observation_names for demos in [*kept, pickle.loads(pickle.dumps(log))]} == {tuple(NAMES)}
    assert bare.digest() == log.digest()


@pytest.mark.parametrize(("name", "needs"), [("a.npz", "numpy"), ("a.hdf5", "h5py")])
def test_our_files_hold_the_names(log, tmp_path, name, needs):
    pytest.importorskip(needs)
    save_demos(log.named(action_names=list("xyzg")), tmp_path / name)
    back = load_demos(tmp_path / name, shift_actions=1)[:1]
    assert (back.observation_names, back.action_names) == (tuple(NAMES), tuple("xyzg"))


def test_a_written_table_keeps_the_names_that_it_can_read_back(log, tmp_path):
    assert save_demos(log, tmp_path / "a.csv") == []
    assert load_demos(tmp_path / "a.csv").observation_names == tuple(f"obs_{name}" for name in NAMES)
    descending = log.named([f"joint{9 - i}" for i in range(10)])
    assert "became obs_0 to obs_9" in save_demos(descending, tmp_path / "b.csv")[0]
    assert np.allclose(load_demos(tmp_path / "b.csv")[0].observations, log[0].observations)


def test_names_follow_changed_columns_or_are_dropped(log):
    assert Rearranged([[1, 10, 1], [0, 1, 1]]).convert(log).observation_names == (*NAMES[1:], "grip")
    narrower = [replace(episode, observations=episode.observations[:, :4]) for episode in log]
    assert replace(log, episodes=narrower).observation_names == ()


def test_flattened_keys_become_names():
    demos = Demonstrations.from_arrays([{"pos": np.ones((3, 2)), "grip": np.ones(3)}])
    assert repair.flatten(demos).observation_names == ("pos[0]", "pos[1]", "grip")


def test_arrays_need_a_name_for_each_column():
    rows = [np.ones((3, 2))]
    assert Demonstrations.from_arrays(rows, observation_names=np.array(["x", "y"])).observation_names == (
        "x",
        "y",
    )
    with pytest.raises(ValueError, match=r"3 observation_names for observations of shape \(2,\)"):
        Demonstrations.from_arrays(rows, observation_names=["x", "y", "z"])
    with pytest.raises(TypeError, match="a list with a name for each column"):
        Demonstrations.from_arrays(rows, observation_names="xy")


@pytest.mark.parametrize(
    ("declared", "named"),
    [
        *((names, True) for names in (["x", "y"], [["x", "y"]], {"motors": ["x", "y"]})),
        *((names, False) for names in (None, ["state"], ["x", "x"], 7)),
    ],
)
def test_lerobots_names_come_from_its_metadata(tmp_path, declared, named):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = {"observation.state": [[1.0, 2.0]] * 3, "action": [0.5] * 3, "episode_index": [0] * 3}
    parquet.write_table(arrow.table(table), tmp_path / "a.parquet")
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/info.json").write_text(
        json.dumps({"features": {"observation.state": {"names": declared}}})
    )
    expected = ("x", "y") if named else ("observation.state[0]", "observation.state[1]")
    assert load_demos(tmp_path).observation_names == expected
