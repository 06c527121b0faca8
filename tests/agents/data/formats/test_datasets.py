"""HDF5, zarr, LeRobot and Minari, each written as its own library or project writes it."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos, locate
from pidm_agents.data.save import save_demos

STATE = np.arange(1, 13, dtype=np.float32).reshape(6, 2)
ACTION = -STATE[:, :1]


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


@pytest.fixture
def robomimic(h5py, tmp_path):
    with h5py.File(tmp_path / "lift.hdf5", "w") as file:
        for i in (10, 2, 1):
            demo = file.create_group(f"data/demo_{i}")
            for key, values in {"object": STATE + i, "eef": STATE[:, :1]}.items():
                demo[f"obs/{key}"], demo[f"next_obs/{key}"] = values[:-1], values[1:]
            demo.update(
                actions=ACTION[:-1], rewards=np.ones(5), dones=[0, 0, 0, 0, 1], states=np.zeros((5, 9))
            )
        file["mask/valid"] = np.array([b"demo_10"])
    return tmp_path / "lift.hdf5"


def test_robomimic(robomimic):
    demos = load_demos(robomimic)
    assert [e.observations["object"][0, 0] for e in demos] == [2, 3, 11]
    assert sorted(demos[0].observations) == ["eef", "object"] and demos[0].terminated
    assert np.array_equal(demos[0].observations["object"], STATE + 1)
    assert np.array_equal(demos[0].actions, ACTION[:-1])
    (valid,) = load_demos(robomimic, mask="valid", observations="object,eef", flatten=True)
    assert valid.observations[0].tolist() == [11, 12, 1]
    assert load_demos(robomimic, observations="states")[0].observations.shape == (5, 9)


def test_damaged_hdf5(h5py, robomimic):
    with h5py.File(robomimic, "a") as file:
        file["data/demo_2/obs/object"][3, 1] = np.nan
    with pytest.raises(ValueError, match=r"demo_2: NaN in its observations\['object'\] at step 3, column 1"):
        load_demos(robomimic)
    with h5py.File(robomimic, "a") as file:
        file.create_dataset("data/demo_1/obs/image", (10**9, 84, 84, 3), np.uint8, chunks=(1, 84, 84, 3))
        file.create_dataset("data/demo_1/obs/unwritten", (5, 3), np.float32)
    with pytest.raises(ValueError, match=r"obs/image.*past the limit"):
        load_demos(robomimic)
    with pytest.raises(ValueError, match="never written"):
        load_demos(robomimic, observations="unwritten")
    assert len(load_demos(robomimic, observations="eef")) == 3
    robomimic.write_bytes(robomimic.read_bytes()[:3000])
    with pytest.raises(ValueError, match="cut off"):
        load_demos(robomimic)


def test_flat_hdf5(h5py, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(observations=STATE, actions=ACTION, terminals=np.zeros(6), timeouts=[0, 1, 0, 0, 0, 1])
    assert [len(e) for e in load_demos(tmp_path / "a.h5")] == [2, 4]


def write_zarr(path, version):
    zarr = pytest.importorskip("zarr")
    old = zarr.__version__.startswith("2.")
    if old and version == 3:
        pytest.skip("this zarr library writes only format 2")
    extra = {} if old else {"zarr_format": version}
    zarr.open_group(str(path), mode="w", **extra)
    arrays = {"data/state": STATE, "data/action": ACTION, "meta/episode_ends": np.array([2, 6])}
    for key, values in {**arrays, "data/reward": np.zeros(6)}.items():
        form = {"shape": values.shape, "chunks": (2, *values.shape[1:]), "dtype": values.dtype}
        zarr.open_array(str(path / key), mode="w", **form, **extra)[...] = values
    return path


@pytest.mark.parametrize(("version", "chunk"), [(2, "1.0"), (3, "c/1/0")])
def test_zarr(tmp_path, version, chunk):
    path = write_zarr(tmp_path / "replay", version)
    first, second = load_demos(path)
    assert np.array_equal(first.observations, STATE[:2]) and np.array_equal(second.actions, ACTION[2:])
    (path / "data/action" / chunk).write_bytes(b"\1\2")
    with pytest.raises(ValueError, match="'action', is cut off"):
        load_demos(path)
    (path / "data/action" / chunk).unlink()
    with pytest.raises(ValueError, match="only 2 of its 3 chunks"):
        load_demos(path)
    assert load_demos(path, sparse=True)[1].actions[:, 0].tolist() == [0, 0, -9, -11]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": [10**12, 2]}, "past the limit"),
        ({"chunks": [10**12, 2]}, "past the limit"),
        ({"compressor": {"id": "pickle"}}, "pickled"),
    ],
)
def test_zarr_headers_are_not_trusted(tmp_path, change, message):
    header = write_zarr(tmp_path / "a.zarr", 2) / "data/state/.zarray"
    header.write_text(json.dumps(json.loads(header.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        load_demos(tmp_path / "a.zarr")


def write_lerobot(root, name, rows, **columns):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = {
        "observation.image": [{"bytes": b"", "path": "a.png"}] * 6,
        "observation.state": arrow.array(STATE.tolist(), arrow.list_(arrow.float32(), 2)),
        "action": arrow.array(ACTION.tolist(), arrow.list_(arrow.float32())),
        "episode_index": [0, 0, 1, 1, 1, 1],
        "frame_index": [0, 1, 0, 1, 2, 3],
        "next.reward": [0.0, 1, 0, 0, 0, 2],
        "next.done": [False, True, False, False, False, False],
    }
    path = root / "data/chunk-000" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(arrow.table(table | columns)[rows], path)
    return path


def test_lerobot_with_a_file_an_episode_or_one_for_all(tmp_path):
    write_lerobot(tmp_path / "v2", "episode_000001.parquet", slice(2, 6))
    write_lerobot(tmp_path / "v2", "episode_000000.parquet", slice(2))
    file = write_lerobot(tmp_path / "v3", "file-000.parquet", slice(6))
    for path in (tmp_path / "v2", tmp_path / "v3", file):
        first, second = load_demos(path)
        assert np.array_equal(second.observations, STATE[2:]) and second.observations.dtype == np.float32
        assert np.array_equal(second.actions.ravel(), ACTION[2:, 0]) and second.rewards.tolist() == [
            0,
            0,
            0,
            2,
        ]
        assert first.terminated and not second.terminated


def test_damaged_lerobot(tmp_path):
    file = write_lerobot(tmp_path, "a.parquet", slice(6), action=[[1.0], [], [1.0, 2.0], [1.0], [1.0], [1.0]])
    with pytest.raises(ValueError, match="'action' differ in length"):
        load_demos(file)
    with pytest.raises(ValueError, match="does not hold numbers"):
        load_demos(file, observations="observation.image")
    with pytest.raises(ValueError, match="past the limit"):
        load_demos(file, max_gigabytes=1e-8)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"a\.parquet is cut off"):
        load_demos(tmp_path)


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return pytest.importorskip("minari")


@pytest.mark.filterwarnings("ignore:.*None")
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_minari_by_id_and_by_path(minari, tmp_path, storage):
    from minari.data_collector import EpisodeBuffer

    pytest.importorskip({"hdf5": "h5py", "arrow": "pyarrow"}[storage])
    seen, ends = STATE.reshape(3, 4), np.array([False, True])
    buffer = EpisodeBuffer(None, None, None, seen, np.array([1, 0]), [1.0, 2.0], ends, ends & False, {})
    minari.create_dataset_from_buffers("pole/test-v0", [buffer], env="CartPole-v1", data_format=storage)
    folder = tmp_path / "minari/pole/test-v0"
    for path in ("pole/test-v0", folder):
        (episode,) = demos = load_demos(path)
        assert np.array_equal(episode.observations, seen) and episode.actions.tolist() == [1, 0]
        assert demos.env_id == "CartPole-v1" and episode.terminated
    metadata = json.loads((folder / "data/metadata.json").read_text())
    for change, message in [({"total_steps": 10**12}, "past the limit"), ({"total_episodes": 2}, "cut off")]:
        (folder / "data/metadata.json").write_text(json.dumps(metadata | change))
        with pytest.raises(ValueError, match=message):
            load_demos(folder)
    del metadata["action_space"]
    (folder / "data/metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="would run code"):
        load_demos(folder)


def test_minari_reads_what_we_write(minari, tmp_path):
    demos = Demonstrations([Episode(STATE.reshape(3, 4).astype(float), [[0.0], [0.0]], terminated=True)])
    notes = save_demos(demos, "pole/mine-v0", env=gym.make("CartPole-v1"))
    dataset = minari.load_dataset("pole/mine-v0")
    assert "pole/mine-v0" in minari.list_local_datasets() and "zeros" in notes[0]
    assert dataset.action_space == gym.spaces.Discrete(2) and dataset.env_spec.id == "CartPole-v1"
    assert dataset[0].actions.dtype == np.int64 and dataset[0].terminations.tolist() == [False, True]
    assert load_demos("pole/mine-v0")[0].rewards is None
    with pytest.raises(ValueError, match="shape"):
        save_demos(demos, "pole/mine-v0", env=gym.make("Pendulum-v1"), overwrite=True)
    shutil.move(tmp_path / "minari/pole/mine-v0", tmp_path / "moved")
    assert len(load_demos(tmp_path / "moved")) == 1


def test_minari_keeps_pixels_and_drops_actions_only_when_allowed(minari, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    demos = Demonstrations([Episode({"pixels": pixels, "arm": STATE[:3]}, ACTION[:3], np.ones(3))])
    with pytest.raises(ValueError, match="--allow-loss"):
        save_demos(demos, tmp_path / "a-v0")
    if minari.__version__ == "0.5.3":  # the last for Python 3.10
        with pytest.raises(ValueError, match="would blur these images"):
            save_demos(demos, tmp_path / "a-v0", allow_loss=True)
        return
    assert "dropped" in save_demos(demos, tmp_path / "a-v0", allow_loss=True)[0]
    (episode,) = load_demos(tmp_path / "a-v0", observations="pixels")
    assert np.array_equal(episode.observations, pixels) and len(episode) == 2


def write_minari(minari, name, storage, space, seen, infos=None, **options):
    from minari.data_collector import EpisodeBuffer

    pytest.importorskip("h5py" if storage == "hdf5" else "pyarrow")
    if options and minari.__version__ == "0.5.3":
        pytest.skip("Minari 0.5.3 stores every image as JPEG")
    buffers = []
    for values in seen:
        steps = trees.length(values) - 1
        ends = np.arange(steps) == steps - 1
        actions = np.arange(steps) % 3
        buffers.append(
            EpisodeBuffer(None, None, None, values, actions, 1.0 * ends, ends, ends & False, infos or {})
        )
    spaces = {"observation_space": space, "action_space": gym.spaces.Discrete(3)}
    minari.create_dataset_from_buffers(name, buffers, data_format=storage, **spaces, **options)
    return locate(name)


STORAGES = pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
IMAGE = gym.spaces.Box(0, 255, (32, 40, 3), np.uint8)


@pytest.mark.filterwarnings("ignore:.*None")
@STORAGES
def test_minaris_long_episodes_are_whole(minari, storage):
    seen = [np.arange(count, dtype=np.float32)[:, None] for count in (70_000, 3)]
    demos = load_demos(write_minari(minari, "long-v0", storage, gym.spaces.Box(0, 1e6, (1,)), seen))
    for episode, values in zip(demos, seen, strict=True):
        assert np.array_equal(episode.observations, values) and episode.terminated
        assert np.array_equal(episode.actions, np.arange(len(values) - 1) % 3)


@pytest.mark.filterwarnings("ignore:.*None")
@STORAGES
def test_minaris_infos_and_unnamed_keys_are_neither_read_nor_counted(minari, storage):
    hand = gym.spaces.Tuple([gym.spaces.Discrete(9), gym.spaces.Box(0, 99, (2,))])
    space = gym.spaces.Dict(hand=hand, camera=IMAGE)
    seen = {"hand": (np.arange(6), STATE), "camera": np.full((6, *IMAGE.shape), 90, np.uint8)}
    infos = {"success": np.ones(6, bool), "contacts": np.ones((6, 500))}
    folder = write_minari(minari, "hand-v0", storage, space, [seen], infos)
    (episode,) = load_demos(folder, observations="hand", max_gigabytes=1e-6)
    assert episode.observations[0].tolist() == [*range(6)] and np.array_equal(episode.observations[1], STATE)
    assert np.array_equal(load_demos(folder, max_gigabytes=25e-6)[0].observations["camera"], seen["camera"])
    with pytest.raises(ValueError, match="past the limit"):
        load_demos(folder, max_gigabytes=20e-6)
    file = next(f for f in folder.rglob("*.*") if f.suffix != ".json")
    file.write_text("version https://git-lfs.example/spec/v1\n")
    with pytest.raises(ValueError, match=f"{file.name} is a Git LFS pointer"):
        load_demos(folder)
    file.unlink()
    with pytest.raises(ValueError, match="is missing"):
        load_demos(folder)


@pytest.mark.filterwarnings("ignore:.*None")
@STORAGES
def test_minaris_raw_images_whether_or_not_its_metadata_says_so(minari, storage):
    pixels = np.random.default_rng(0).integers(256, size=(3, *IMAGE.shape), dtype=np.uint8)
    folder = write_minari(minari, "raw-v0", storage, IMAGE, [pixels], jpeg_encoding=False)
    assert np.array_equal(load_demos(folder)[0].observations, pixels)
    metadata = json.loads((folder / "data/metadata.json").read_text())
    del metadata["jpeg_encoding"]  # as releases without JPEG left it
    (folder / "data/metadata.json").write_text(json.dumps(metadata | {"total_steps": 9}))
    with pytest.warns(UserWarning, match="9 steps, but holds 2"):
        assert np.array_equal(load_demos(folder)[0].observations, pixels)


@pytest.mark.parametrize(
    ("version", "file", "change"),
    [
        (2, ".zarray", {"compressor": {"id": "rare_jpeg"}}),
        (2, ".zarray", {"filters": [{"id": "rare_jpeg", "level": 2}]}),
        (3, "zarr.json", {"codecs": [{"name": "bytes"}, {"name": "rare_jpeg", "configuration": {}}]}),
    ],
)
def test_a_missing_zarr_codec_is_named(tmp_path, version, file, change):
    header = write_zarr(tmp_path / "a.zarr", version) / "data/state" / file
    header.write_text(json.dumps(json.loads(header.read_text()) | change))
    with pytest.raises(ValueError, match="'state', needs the codec 'rare_jpeg', which is not installed"):
        load_demos(tmp_path / "a.zarr")


@pytest.mark.parametrize("name", ["data/action/1.0", "data/state/.zarray"])
def test_a_git_lfs_pointer_in_zarr(tmp_path, name):
    (write_zarr(tmp_path / "a.zarr", 2) / name).write_text("version https://git-lfs.example/spec/v1\n")
    with pytest.raises(ValueError, match=f"{name} is a Git LFS pointer"):
        load_demos(tmp_path / "a.zarr")


@pytest.mark.filterwarnings("ignore:.*None")
def test_minaris_arrow_blocks_out_of_order(minari):
    seen = np.zeros((140_000, 1), np.float32)
    folder = write_minari(minari, "long-v0", "arrow", gym.spaces.Box(0, 1, (1,)), [seen])
    arrow, (file,) = pytest.importorskip("pyarrow"), folder.rglob("*.arrow")
    blocks = arrow.ipc.open_file(file.read_bytes()).read_all().to_batches()

    def load(last):
        with arrow.ipc.new_file(str(file), blocks[0].schema) as writer:
            for block in sorted(blocks, key=last):
                writer.write_batch(block)
        return load_demos(folder)

    with pytest.warns(UserWarning, match=r"may write the blocks .* out of order"):
        assert load(lambda block: -len(block)).steps == 139_999
    with pytest.raises(ValueError, match="and did so here"):
        load(lambda block: (len(block), block["actions"][-1].as_py()))
