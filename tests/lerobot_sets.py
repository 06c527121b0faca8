"""Writes a small LeRobot dataset in each of its three layouts."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

arrow = pytest.importorskip("pyarrow")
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


def write_video(file, rows, fps=FPS):
    av = pytest.importorskip("av")
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(file), "w") as container:
        stream = container.add_stream("mpeg4", fps, options={"g": "5", "bf": "2", "qmax": "2"})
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
