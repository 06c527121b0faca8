import shutil

import numpy as np
import pandas as pd
import pytest

from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats.registry import format_of
from pidm_agents.data.load import load_demos


def one(value, task=None, width=2):
    return Demonstrations([Episode(np.full((3, width), value), np.zeros(2))], task=task)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_a_folder_is_read_in_natural_order(tmp_path, suffix):
    for i in (10, 1, 9):
        if suffix == "npz":
            np.savez(tmp_path / f"run_{i}.npz", obs=[[i], [i]], actions=[0, 1])
        else:
            (tmp_path / f"run_{i}.csv").write_text(f"obs_0,action\n{i},0\n{i},1\n")
    (tmp_path / f"._run_1.{suffix}").write_text("left by macOS")
    (tmp_path / "notes.txt").write_text("played on Monday")
    assert [e.observations[0, 0] for e in load_demos(tmp_path)] == [1, 9, 10]


def test_folders_that_are_not_one_set(tmp_path):
    with pytest.raises(ValueError, match="holds no demonstration files"):
        load_demos(tmp_path)
    one(0, "Maze").save(tmp_path / "a.npz")
    one(1, "Zigzag").save(tmp_path / "b.npz")
    with pytest.raises(ValueError, match=r"a\.npz.* is of Maze, but .*b\.npz.* is of Zigzag"):
        load_demos(tmp_path)
    one(1, width=3).save(tmp_path / "b.npz")
    with pytest.raises(ValueError, match=r"b\.npz, episode 0 has observations of shape \(3,\)"):
        load_demos(tmp_path)
    (tmp_path / "c.csv").write_text("obs_0,action\n1,0\n")
    with pytest.raises(ValueError, match="csv and npz files"):
        load_demos(tmp_path)
    assert len(load_demos(tmp_path, format="csv")) == 1


def test_a_clone_of_the_navigation_repository(data_dir, tmp_path):
    source = data_dir / "navigation" / "four_room_human_data"
    clone = shutil.copytree(source, tmp_path / "clone", copy_function=shutil.copyfile)
    clone.chmod(0o755)
    for file in source.iterdir():
        stem = file.name.removesuffix("_trajectory_data.npz")
        for ending in ("_states.npz", "_observations.npz", "_video.mp4", "_metadata.json", "_config.yaml"):
            (clone / f"{stem}{ending}").write_bytes(b"not needed")
    demos = load_demos(clone)
    assert len(demos) == 50 and demos.digest() == load_demos(source).digest()
    assert (demos.env_id, demos.task, demos.source) == ("PIDM-FourRoom-v0", "FourRoom", "human")
    assert demos[7].observations.shape[1] == 14 and "four_room_human_07" in demos[7].name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shift_action": 1}, "did you mean 'shift_actions'"),
        ({"delimiter": ";"}, "unknown npz option 'delimiter'"),
        ({"format": "json"}, "unknown format"),
        ({"actions": "u"}, "describes itself"),
        ({"trim_idle": "no"}, "true or false"),
        ({"shift_actions": "one"}, "whole number"),
        ({"end_at": 0.5}, "a column and a value"),
        ({"max_gigabytes": 0}, "positive"),
    ],
)
def test_wrong_options(tmp_path, options, message):
    one(0).save(tmp_path / "a.npz")
    with pytest.raises(ValueError, match=message):
        load_demos(tmp_path / "a.npz", **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npz", b"", "is empty"),
        ("a.npz", b"PK\3\4 cut", "cut off"),
        ("a.npz", b"version https://git-lfs.example/spec/v1", "git lfs pull"),
        ("a.xlsx", b"PK\3\4", "save it as CSV"),
        ("a.zarr.zip", b"PK\3\4", "unpack it"),
        ("a.log", b"obs_0\n1\n", "format="),
    ],
)
def test_files_that_cannot_be_read(tmp_path, name, content, message):
    with pytest.raises(FileNotFoundError, match=name):
        load_demos(tmp_path / name)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_demos(tmp_path / name)


def test_a_folders_files_are_read_in_the_first_ones_order(tmp_path):
    (tmp_path / "a.csv").write_text("obs_x,obs_y,action_u,action_v\n1,2,3,4\n")
    (tmp_path / "b.csv").write_text("action_v,Obs Y,action_u,obs_x\n4,2,3,1\n")
    demos = load_demos(tmp_path)
    assert demos[:1].digest() == demos[1:].digest()
    assert load_demos(tmp_path / "b.csv", episode=False)[0].actions.tolist() == [[4, 3]]


def test_a_gap_in_numbered_files_counts_where_their_names_give_the_total(tmp_path):
    for i in (0, 2):
        one(i).save(tmp_path / f"run_{i}.npz")
    assert len(load_demos(tmp_path)) == 2
    for i in (0, 2):
        (tmp_path / f"run_{i}.npz").rename(tmp_path / f"run-{i:02}-of-03.npz")
    with pytest.raises(ValueError, match=r"2 of the 3 files run-\*.*missing"):
        load_demos(tmp_path)
    one(1).save(tmp_path / "run-01-of-03.npz")
    assert len(load_demos(tmp_path)) == 3


def test_only_a_bags_metadata_makes_a_folder_a_bag(tmp_path):
    (tmp_path / "a.csv").write_text("obs_0,action\n1,0\n")
    (tmp_path / "metadata.yaml").write_text("operator: left-handed\n")
    (tmp_path / "state.json").write_text("{}")
    assert len(load_demos(tmp_path)) == 1
    (tmp_path / "metadata.yaml").write_text("rosbag2_bagfile_information:\n  version: 5\n")
    assert format_of(tmp_path) == "rosbag"


def test_a_git_lfs_pointer_is_blamed_only_for_what_it_causes(tmp_path):
    pytest.importorskip("pyarrow")
    pointer, table = "version https://git-lfs.example/spec/v1\n", tmp_path / "data/chunk-000/a.parquet"
    table.parent.mkdir(parents=True)
    pd.DataFrame({"observation.state": [[1.0]], "action": [[2.0]], "episode_index": 0}).to_parquet(table)
    (tmp_path / "a.mp4").write_text(pointer)
    assert len(load_demos(tmp_path)) == 1
    with pytest.raises(ValueError, match="did you mean 'action'"):
        load_demos(tmp_path, actions="acton")
    table.write_text(pointer)
    with pytest.raises(ValueError, match=r"a\.parquet is a Git LFS pointer"):
        load_demos(tmp_path)
