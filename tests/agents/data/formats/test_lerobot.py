"""LeRobot's three layouts, with their metadata, videos and embedded images."""

import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from PIL import Image

from pidm_agents.data.load import load_demos

arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LENGTHS, FPS, TASKS = [6, 9, 7], 10, ["Pick it up, gently", "Put it down"]
STARTS = np.cumsum([0, *LENGTHS])
CAMERA, STATE = "observation.images.top", "observation.state"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def steps(**columns):
    """A row's state, action and picture all tell its number."""
    index = np.arange(STARTS[-1])
    episode = np.repeat(np.arange(3), LENGTHS)
    frame = index - STARTS[episode]
    table = {
        STATE: list(np.float32([index, -index]).T),
        "action": list(np.float32([index + 0.5, index]).T),
        "timestamp": np.float32(frame / FPS),
        "frame_index": frame,
        "episode_index": episode,
        "index": index,
        "task_index": 0,
    }
    return pd.DataFrame(table | columns)


def picture(row):
    return np.full((32, 48, 3), (10 * row + 10, 128, 30), np.uint8)


def shown(frames):
    """The rows whose pictures these are."""
    return np.round(frames[..., 0].mean(axis=(1, 2)) / 10 - 1).tolist()


def write_video(file, rows):
    av = pytest.importorskip("av")
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(file), "w") as container:
        stream = container.add_stream("mpeg4", FPS, options={"g": "5", "bf": "2", "qmax": "2"})
        stream.height, stream.width = picture(0).shape[:2]
        for row in rows:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(row), "rgb24")))
        container.mux(stream.encode())


def save(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content.to_parquet(file, row_group_size=8)
    else:
        file.write_text("\n".join(map(json.dumps, content)))


def write(root, version, table=None, videos=False, features=None):
    """A dataset whose metadata describes `steps()`, whatever `table` holds."""
    table = steps() if table is None else table
    vector = {"dtype": "float32", "shape": [2], "names": ["lift", "grip"]}
    features = features or {STATE: vector, "action": vector, CAMERA: {"dtype": "video", "shape": [32, 48, 3]}}
    info = {"fps": FPS, "total_episodes": 3, "total_frames": 22, "chunks_size": 2, "features": features}
    episodes = [{"episode_index": i, "length": length} for i, length in enumerate(LENGTHS)]
    if version == 1:
        names = [f"videos/{CAMERA}_episode_{i:06d}.mp4" for i in range(3)]
        films = {name: range(STARTS[i], STARTS[i + 1]) for i, name in enumerate(names)}
        table[CAMERA] = [{"path": names[i], "timestamp": 0.0} for i in table.episode_index]
        save(root / "meta_data/info.json", [{"fps": FPS, "video": True}])
        index = {"from": STARTS[:-1], "to": STARTS[1:]}
        safetensors.numpy.save_file(index, root / "meta_data/episode_data_index.safetensors")
        shards = [{"filename": f"data-0000{i}-of-00002.arrow"} for i in range(2)]
        save(root / "train/state.json", [{"_data_files": shards}])
        rows = arrow.Table.from_pandas(table, preserve_index=False)
        for shard, part in zip(
            [*shards, {"filename": "cache-1.arrow"}], [rows[:15], rows[15:], rows], strict=True
        ):
            with arrow.ipc.new_stream(str(root / "train" / shard["filename"]), rows.schema) as writer:
                writer.write_table(part, max_chunksize=4)
    elif version == 2:
        info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        places = [{"episode_chunk": i // 2, "episode_index": i, "video_key": CAMERA} for i in range(3)]
        films = {
            info["video_path"].format(**p): range(STARTS[i], STARTS[i + 1]) for i, p in enumerate(places)
        }
        for i, rows in table.groupby("episode_index"):
            save(root / info["data_path"].format(episode_chunk=i // 2, episode_index=i), rows)
        save(root / "meta/episodes.jsonl", episodes)
        save(root / "meta/tasks.jsonl", [{"task_index": i, "task": task} for i, task in enumerate(TASKS)])
    else:  # episodes 0 and 1 share a table, and 1 and 2 a video
        info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        films = {
            f"videos/{CAMERA}/chunk-000/file-00{i}.mp4": r for i, r in enumerate([range(6), range(6, 22)])
        }
        for i, rows in table.groupby(table.episode_index // 2):
            save(root / f"data/chunk-000/file-00{i}.parquet", rows)
        video = {
            "chunk_index": 0,
            "file_index": [0, 1, 1],
            "from_timestamp": [0, 0, 0.9001],
            "to_timestamp": [0.6, 0.9001, 1.6],
        }
        places = {f"videos/{CAMERA}/{key}": value for key, value in video.items()}
        places |= {"data/chunk_index": 0, "data/file_index": [0, 0, 1]}
        save(root / "meta/episodes/chunk-000/file-000.parquet", pd.DataFrame(episodes).assign(**places))
        save(root / "meta/tasks.parquet", pd.DataFrame({"task_index": [0, 1]}, index=TASKS))
    if version > 1:
        save(root / "meta/info.json", [info])
    for name, rows in films.items() if videos else ():
        write_video(root / name, rows)
    return root


def firsts(demos):
    return [episode.observations[0, 0] for episode in demos]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_states_and_chosen_episodes(tmp_path, version):
    demos = load_demos(write(tmp_path, version))
    assert np.concatenate(demos.observations)[:, 0].tolist() == list(range(22))
    assert list(map(len, demos)) == LENGTHS and demos.actions[2][0].tolist() == [15.5, 15]
    assert demos.observation_names == (("lift", "grip") if version > 1 else (f"{STATE}[0]", f"{STATE}[1]"))
    for episodes, expected in [
        (1, [6]),
        ([2, 0], [0, 15]),
        ("1:3", [6, 15]),
        (range(2), [0, 6]),
        (":1,2", [0, 15]),
    ]:
        assert firsts(load_demos(tmp_path, episodes=episodes)) == expected
    with pytest.raises(ValueError, match="is missing episode 3"):
        load_demos(tmp_path, episodes="2:4")
    for episodes in (-1, "1-2", [], True, "0:9999999999"):
        with pytest.raises(ValueError, match=r"^episodes= (takes|names more)"):
            load_demos(tmp_path, episodes=episodes)


@pytest.mark.parametrize("version", [2, 3])
def test_other_episodes_are_not_read(tmp_path, version):
    last = sorted(write(tmp_path, version).glob("data/*/*"))[-1]
    assert load_demos(last).observation_names == (
        "lift",
        "grip",
    )  # one file of a dataset has its metadata too
    last.write_bytes(b"broken")
    assert firsts(load_demos(tmp_path, episodes="0:2")) == [0, 6]


def test_a_lone_arrow_file_in_either_form(tmp_path):
    rows = arrow.Table.from_pandas(steps())
    for new in (arrow.ipc.new_file, arrow.ipc.new_stream):
        with new(str(tmp_path / "a.arrow"), rows.schema) as writer:
            writer.write_table(rows, max_chunksize=4)
        assert firsts(load_demos(tmp_path / "a.arrow")) == [0, 6, 15]
    whole = (tmp_path / "a.arrow").read_bytes()
    for size in range(len(whole) - 1000, len(whole), 8):  # which passes the end of a batch
        (tmp_path / "a.arrow").write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"a\.arrow is cut off"):
            load_demos(tmp_path / "a.arrow")


def test_what_the_datasets_library_writes(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = {
        CAMERA: datasets.Image(),
        STATE: datasets.Sequence(datasets.Value("float32"), length=2),
        "action": datasets.Array2D((1, 2), "float32"),
        "episode_index": datasets.Value("int64"),
    }
    rows = {key: steps()[key].tolist() for key in (STATE, "episode_index")}
    rows |= {
        "action": [[a] for a in steps().action],
        CAMERA: [Image.fromarray(picture(i)) for i in range(22)],
    }
    dataset = datasets.Dataset.from_dict(rows, datasets.Features(features))
    dataset.save_to_disk(tmp_path / "a/train", num_shards=2)
    dataset.to_parquet(tmp_path / "b.parquet")
    for path in (tmp_path / "a", tmp_path / "b.parquet"):
        (episode,) = load_demos(path, observations=[STATE, CAMERA], episodes=2)
        assert shown(episode.observations[CAMERA]) == episode.observations[STATE][:, 0].tolist()
        assert episode.actions[0].tolist() == [15.5, 15]


def test_the_order_of_columns_does_not_matter(tmp_path):
    table = steps(**{"observation.environment_state": 7.0, "action_grip": 8.0, "action_base": 9.0})
    for name, columns in {"a": table.columns, "b": table.columns[::-1]}.items():
        save(tmp_path / f"{name}.parquet", table[columns])
        (episode, *_) = load_demos(tmp_path / f"{name}.parquet")
        assert (episode.observations[1].tolist(), episode.actions[1].tolist()) == ([1, -1, 7], [1.5, 1, 9, 8])
    save(
        tmp_path / "plain.parquet", pd.DataFrame({"obs_x": [1, 1], "obs_speed": 2, "action": 0, "episode": 0})
    )
    assert load_demos(tmp_path / "plain.parquet").observation_names == (
        "obs_x",
        "obs_speed",
    )  # as in a CSV file


def test_the_metadata_gives_the_order_types_and_names(tmp_path):
    world = "observation.environment_state"
    table = steps(**{world: [[7.0, 8.0]] * 22, "obs_debug": 0.1, "action_source": 3})
    features = {
        world: {"dtype": "float32", "shape": [2], "names": {"grip": 1, "lift": 0}},
        STATE: {"dtype": "float32", "shape": [2], "names": {"motors": ["lift", "grip"]}},
        "action": {"dtype": "int64", "shape": [2]},
    }
    demos = load_demos(write(tmp_path, 2, table, features=features))
    assert demos.observations[0][1].tolist() == [7, 8, 1, -1] and demos.observations[0].dtype == np.float32
    assert demos.observation_names == ("lift", "grip", f"{STATE}[lift]", f"{STATE}[grip]")
    assert demos.actions[0][1].tolist() == [1.5, 1]  # a type that would change a value is not believed
    with pytest.warns(UserWarning, match="only 'action' was read.*actions=action,action_source"):
        load_demos(write(tmp_path, 2, table, features=features | {"action_source": {}}))
    with pytest.warns(UserWarning, match=r"'action' has a width of 2, but.*\[3\]"):
        load_demos(write(tmp_path, 2, table, features=features | {"action": {"shape": [3]}}))
    with pytest.raises(ValueError, match=f"lacks the column '{world}'"):
        load_demos(write(tmp_path, 2, features=features))


def test_flags_are_no_actions(tmp_path):
    flags = {
        "action_is_pad": False,
        "action_mask_0": 1,
        "action_mask": [[True, True]] * 22,
        "obs_is_pad": False,
    }
    save(file := tmp_path / "a.parquet", steps(**flags))
    assert (load_demos(file).observations[0].shape, load_demos(file).actions[0].shape) == ((6, 2), (6, 2))
    assert load_demos(file, observations=f"{STATE},action_mask").observations[0].shape == (6, 4)
    save(file, steps(**flags).drop(columns="action"))
    with pytest.raises(ValueError, match="has no action"):
        load_demos(file)


@pytest.mark.parametrize("version", [2, 3])
def test_tasks_do_not_merge_in_silence(tmp_path, version):
    write(tmp_path, version, steps(task_index=np.repeat([1, 0, 1], LENGTHS)))
    with pytest.warns(
        UserWarning, match=r"mixes 2 tasks.*0 \('Pick it up, gently'\), 1 \('Put it down'\).*task="
    ):
        load_demos(tmp_path)
    for task, expected in [
        (0, [6]),
        (TASKS[0], [6]),
        ("put*", [0, 15]),
        ([0, 1], [0, 6, 15]),
        ("*", [0, 6, 15]),
    ]:
        assert firsts(load_demos(tmp_path, task=task)) == expected
    assert firsts(load_demos(tmp_path, task=1, episodes="1:3")) == [15]
    with pytest.raises(ValueError, match=r"has no task 'wave', only 0 \('Pick"):
        load_demos(tmp_path, task="wave")
    assert (
        len(load_demos(write(tmp_path, version, steps(task_index=steps().frame_index // 5)))) == 3
    )  # in stages


@pytest.mark.parametrize(
    ("version", "file", "named"),
    [(2, "chunk-000/episode_000001.parquet", 1), (3, "chunk-000/file-001.parquet", 2)],
)
def test_a_missing_file_is_named(tmp_path, version, file, named):
    (write(tmp_path, version) / "data" / file).unlink()
    with pytest.warns(UserWarning, match=rf"is missing 1 episode: {named} \(data.{file[:9]}.{file[10:]}\)"):
        assert len(load_demos(tmp_path)) == 2
    with pytest.raises(ValueError, match=f"is missing episode {named} "):
        load_demos(tmp_path, episodes=[0, named])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_missing_frames_are_named(tmp_path, version):
    with pytest.warns(UserWarning, match="has frames missing: episode 1 has 7 of 9"):
        load_demos(write(tmp_path, version, steps().drop([13, 14])))


def test_the_totals_count_where_no_episodes_are_listed(tmp_path):
    (write(tmp_path, 2, steps().drop(14)) / "meta/episodes.jsonl").unlink()
    with pytest.warns(UserWarning, match="has 21 frames, but its info.json says 22, so some are missing"):
        load_demos(tmp_path)
    shutil.rmtree(tmp_path / "data/chunk-001")
    with pytest.warns(UserWarning, match="is missing 1 episode: 2 "):
        load_demos(tmp_path)


def test_an_episode_that_is_not_listed_and_a_shard_that_is(tmp_path):
    save(write(tmp_path / "a", 2) / "data/chunk-001/episode_000003.parquet", steps(episode_index=3)[:6])
    with pytest.warns(UserWarning, match="1 episode that its metadata does not list: 3"):
        load_demos(tmp_path / "a")
    (write(tmp_path / "b", 1) / "train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(ValueError, match=r"data-00001-of-00002\.arrow is missing"):
        load_demos(tmp_path / "b")


@pytest.mark.parametrize(
    ("column", "change", "warning"),
    [
        ("timestamp", lambda t: t + 0.2 * (t > 0.35), r"frames were dropped, in episode 1 \(2\);"),
        ("frame_index", lambda i: i + (i > 3), r"frames were dropped, in episode 1 \(1\);"),
        ("timestamp", lambda t: 2 * t, "rate of 10 fps, but its timestamps put episode 1 at 5;"),
        ("timestamp", lambda t: t % 0.45, "stall or go back, in episode 1;"),
    ],
)
def test_faults_of_timing_name_their_episodes(tmp_path, column, change, warning):
    table = steps()
    table.loc[6:14, column] = change(table.loc[6:14, column]).astype(table[column].dtype)
    with pytest.warns(UserWarning, match=warning):
        load_demos(write(tmp_path, 3, table))
    assert len(load_demos(tmp_path, episodes=[0, 2])) == 2


def test_jitter_and_shuffled_rows_are_no_faults(tmp_path):
    table = steps(timestamp=steps().timestamp + np.random.default_rng(0).uniform(-0.01, 0.01, 22))
    assert load_demos(write(tmp_path / "a", 3, table.sample(frac=1, random_state=0))).steps == 22


@pytest.mark.parametrize(
    "file", ["meta/info.json", "meta/episodes.jsonl", "data/chunk-000/episode_000001.parquet"]
)
def test_a_damaged_file_is_named(tmp_path, file):
    damaged = write(tmp_path, 2) / file
    for content, cause in [
        (damaged.read_bytes()[:-9], "is cut off"),
        (b"[1]", "is cut off"),
        (POINTER, "is a Git LFS"),
    ]:
        damaged.write_bytes(content)
        with pytest.raises(ValueError, match=f"{damaged.name} {cause}"):
            load_demos(tmp_path)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_row_gets_its_own_frame(tmp_path, version):
    demos = load_demos(write(tmp_path, version, videos=True), observations=[STATE, CAMERA])
    for episode in demos:
        assert shown(episode.observations[CAMERA]) == episode.observations[STATE][:, 0].tolist()
    assert np.abs(demos.observations[0][CAMERA][3] - picture(3).astype(int)).max() < 6
    for size, shape in [(16, (16, 24)), ([20, 10], (20, 10))]:
        (frames,) = load_demos(tmp_path, observations="top", episodes=2, image_size=size).observations
        assert frames.shape == (7, *shape, 3) and shown(frames) == list(range(15, 22))
    assert load_demos(tmp_path, observations="observation.*").observations[0].shape == (6, 2)


@pytest.mark.parametrize(("version", "rows"), [(2, range(6)), (2, range(8)), (3, range(15))])
def test_a_video_that_is_absent_or_of_another_length(tmp_path, version, rows):
    file = sorted(write(tmp_path, version, videos=True).rglob("*.mp4"))[-1]
    write_video(file, rows)
    with pytest.raises(ValueError, match=f"{file.name} has [68] frames.*the length of episode 2 is 7"):
        load_demos(tmp_path, observations=CAMERA)
    playlist = b"ffconcat version 1.0\nfile other.mp4\n"
    write_video(file.with_name("other.mp4"), range(7))
    for content, cause in [
        (file.read_bytes()[:300], "is cut off"),
        (playlist, "is cut off"),
        (POINTER, "is a Git LFS"),
    ]:
        file.write_bytes(content)
        with pytest.raises(ValueError, match=f"{file.name} {cause}"):
            load_demos(tmp_path, observations=CAMERA)
    file.unlink()
    with pytest.raises(ValueError, match=f"{file.name}, the video of episode [12], is missing.*episodes=0"):
        load_demos(tmp_path, observations=CAMERA)
    assert len(load_demos(tmp_path, observations=CAMERA, episodes=0)) == 1 and len(load_demos(tmp_path)) == 3


def test_what_cameras_refuse(tmp_path):
    write(tmp_path, 2, videos=True)
    for options, error in [
        ({"max_gigabytes": 5e-5}, "at 32×48 pixels.*image_size.*past the limit"),
        ({"image_size": "big"}, "image_size is the shorter side"),
        ({"episode_length": 11}, "videos follow episode_index"),
        ({"actions": CAMERA}, "can only be an observation"),
        ({"observations": STATE, "image_size": 16}, "name a camera"),
    ]:
        with pytest.raises(ValueError, match=error):
            load_demos(tmp_path, **{"observations": CAMERA} | options)
    info = tmp_path / "meta/info.json"
    info.write_text(info.read_text().replace('"videos/', '"../videos/'))
    with pytest.raises(ValueError, match="which is outside it"):
        load_demos(tmp_path, observations=CAMERA)


def test_embedded_images(tmp_path):
    def png(row):
        Image.fromarray(picture(row)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    cells = [{"bytes": png(row), "path": f"{row}.png"} for row in range(22)]
    (tmp_path / "7.png").write_bytes(cells[7]["bytes"])
    cells[7]["bytes"], cells[2]["bytes"] = None, png(2)[:60]
    features = {STATE: {}, "action": {}, CAMERA: {"dtype": "image"}}
    write(tmp_path, 3, steps(**{CAMERA: cells}).sample(frac=1, random_state=0), features=features)
    demos = load_demos(tmp_path, observations=CAMERA, episodes=[1, 2])
    assert np.array_equal(np.concatenate(demos.observations), [picture(row) for row in range(6, 22)])
    assert load_demos(tmp_path, observations=CAMERA, episodes=1, image_size=16).observations[0].shape == (
        9,
        16,
        24,
        3,
    )
    assert load_demos(tmp_path).steps == 22
    with pytest.raises(ValueError, match=r"the image '2\.png' in column.*is cut off"):
        load_demos(tmp_path, observations=CAMERA)


def test_states_import_no_decoder(tmp_path):
    code = "import sys, pidm_agents; pidm_agents.load_demos(sys.argv[1]); sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, write(tmp_path, 3, videos=True)]).returncode == 0


def test_the_g1_video(data_dir):
    pytest.importorskip("av")
    folder = data_dir / "public/g1_lerobot"
    (episode,) = load_demos(folder, observations=f"{STATE},cam_high", episodes=1, image_size=48)
    frames = episode.observations["observation.images.cam_high"]
    assert frames.shape == (393, 48, 64, 3) and not np.array_equal(frames[0], frames[200])
    assert np.array_equal(episode.observations[STATE], load_demos(folder).observations[1])
    with pytest.raises(
        ValueError, match=r"episode_000000\.mp4, the video of episode 0, is missing.*episodes=1"
    ):
        load_demos(folder, observations="cam_high")
