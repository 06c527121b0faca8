"""Folders that the `imitation` library saves, and the folders of other formats that look like them."""

import shutil

import numpy as np
import pytest

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats.registry import format_of
from pidm_agents.data.load import load_demos

arrow = pytest.importorskip("pyarrow")
SEEN = np.arange(1, 13, dtype=np.float32).reshape(6, 2)


@pytest.fixture
def library():
    pytest.importorskip("imitation")
    from imitation import data
    from imitation.data import huggingface_utils, serialize, types  # noqa: F401

    return data


def played(library):
    infos = np.array([{"lives": np.ones(2)}] * 5)
    return [
        library.types.TrajectoryWithRew(SEEN[: n + 1] + n, np.arange(n), infos[:n], n == 3, np.full(n, 0.5))
        for n in (5, 3, 4)
    ]


def assert_same(demos, trajectories):
    expected = Demonstrations.from_trajectories(trajectories)
    assert demos.digest() == expected.digest()
    for ours, theirs in zip(demos, expected, strict=True):
        assert ours.terminated == theirs.terminated and np.array_equal(ours.rewards, theirs.rewards)


def test_what_serialize_saves(library, tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(3, 4, 5, 3), dtype=np.uint8)
    unpaid = [library.types.Trajectory(frames, SEEN[:2], None, False)]
    for name, trajectories in {"final.npz": played(library), "pixels": unpaid}.items():
        library.serialize.save(tmp_path / name, trajectories)
        assert_same(load_demos(tmp_path / name), trajectories)
        assert_same(load_demos(next((tmp_path / name).glob("*.arrow"))), trajectories)
    with pytest.raises(ValueError, match="past the limit"):
        load_demos(tmp_path / "pixels", max_gigabytes=1e-7)


def test_shards_splits_and_published_copies(library, tmp_path):
    from datasets import DatasetDict

    dataset = library.huggingface_utils.trajectories_to_dataset(played(library))
    DatasetDict(train=dataset).save_to_disk(str(tmp_path / "set"), num_shards={"train": 2})
    first, second = sorted((tmp_path / "set/train").glob("*.arrow"))
    shutil.copy(first, first.with_name("cache-1.arrow"))
    (tmp_path / "hub/data").mkdir(parents=True)
    dataset.to_parquet(str(tmp_path / "hub/data/train-00000-of-00001-9f.parquet"))
    for name in ("set", "set/train", "hub", "hub/data"):
        assert_same(load_demos(tmp_path / name), played(library))
    whole = second.read_bytes()
    for content, message in [
        (whole[:-8], "cut off"),
        (whole[:900], "cut off"),
        (b"version https://git-lfs", "LFS"),
    ]:
        second.write_bytes(content)
        with pytest.raises(ValueError, match=f"{second.name} is .*{message}"):
            load_demos(tmp_path / "set")
    second.unlink()
    with pytest.raises(ValueError, match=f"{second.name}', missing"):
        load_demos(tmp_path / "set")


def write_stream(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = arrow.table(columns)
    with arrow.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)
    return path


@pytest.mark.parametrize(
    "seen", [{"x": SEEN.tolist(), "grip": [0] * 6}, [{"x": row, "grip": 0} for row in SEEN.tolist()]]
)
def test_dict_observations_beside_infos_that_cannot_be_decoded(tmp_path, seen):
    row = {"obs": [seen], "acts": [[1] * 5], "infos": [["{not jsonpickle"] * 5], "terminal": [True]}
    path = write_stream(tmp_path / "a.arrow", row)
    assert np.array_equal(load_demos(path)[0].observations["x"], SEEN)
    assert load_demos(path, observations="grip")[0].observations.tolist() == [0] * 6
    with pytest.raises(ValueError, match="differ in width"):
        load_demos(write_stream(path, row | {"obs": [[[1.0], [1.0, 2.0]]]}))


def test_tables_of_steps_are_lerobots(tmp_path):
    file = write_stream(tmp_path / "a/train/data-00000-of-00001.arrow", {"action": [1], "episode_index": [0]})
    file.with_name("state.json").write_text("{}")
    (tmp_path / "b/meta_data").mkdir(parents=True)
    (tmp_path / "b/meta_data/info.json").write_text("{}")
    assert {format_of(path) for path in (file, file.parent, tmp_path / "a", tmp_path / "b")} == {"lerobot"}
