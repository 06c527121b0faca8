"""Frames that are stored as image files, one a row."""

import io

import numpy as np
import pytest

from pidm_agents.data.load import load_demos

h5py, Image = pytest.importorskip("h5py"), pytest.importorskip("PIL.Image")
ACTIONS = np.ones((4, 2))
FRAMES = np.full((4, 32, 48, 3), (200, 100, 20), np.uint8) + np.uint8([0, 10, 20, 30])[:, None, None, None]


def files(frames=FRAMES, format="JPEG"):
    buffers = [io.BytesIO() for _ in frames]
    for frame, buffer in zip(frames, buffers, strict=True):
        Image.fromarray(frame).save(buffer, format)
    return [buffer.getvalue() for buffer in buffers]


def padded(contents):
    return np.array(contents, "S2000").view(np.uint8).reshape(len(contents), -1)


def ragged(contents):
    rows = np.empty(len(contents), h5py.vlen_dtype(np.uint8))
    for i, content in enumerate(contents):
        rows[i] = np.frombuffer(content, np.uint8)
    return rows


def same(frames, expected=FRAMES):
    return frames.shape == expected.shape and np.abs(frames.astype(int) - expected).max() <= 3


@pytest.mark.parametrize("store", [padded, np.array, ragged])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_rows_of_image_files_are_frames(tmp_path, store, format):
    with h5py.File(tmp_path / "flat.h5", "w") as file:
        file.update({"obs": store(files(format=format)), "actions": ACTIONS})
    assert same(load_demos(tmp_path / "flat.h5", episode=False)[0].observations)
    with h5py.File(tmp_path / "groups.h5", "w") as file:
        group = file.create_group("data/demo_0")
        group["obs/top"], group["next_obs/top"] = (store(files(f, format)) for f in (FRAMES[:3], FRAMES[1:]))
        group["actions"] = ACTIONS[:3]
    assert same(load_demos(tmp_path / "groups.h5")[0].observations)


def test_npz_and_zarr_hold_them_too(tmp_path):
    np.savez(tmp_path / "a.npz", obs=np.array(files()), actions=ACTIONS)
    assert same(load_demos(tmp_path / "a.npz", episode=False)[0].observations)
    pytest.importorskip("zarr").save_group(str(tmp_path / "a.zarr"), obs=padded(files()), actions=ACTIONS)
    assert same(load_demos(tmp_path / "a.zarr", episode=False)[0].observations)


def test_a_folder_of_alohas_episodes_gives_the_frames_that_its_recorder_had(tmp_path):
    contents = files(FRAMES[..., ::-1].copy())  # what OpenCV writes for these arrays
    for number in range(2):
        with h5py.File(tmp_path / f"episode_{number}.hdf5", "w") as file:
            file.update({"observations/qpos": ACTIONS, "observations/images/top": padded(contents)})
            file.update({"action": ACTIONS, "compress_len": [list(map(len, contents))]})
    demos = load_demos(tmp_path, observations="observations/*")
    assert len(demos) == 2 and same(demos[1].observations["observations/images/top"])
    small = load_demos(tmp_path, observations="*/top", bgr=False, image_size=16)
    assert same(small[0].observations, FRAMES[:, ::2, ::2, ::-1])
    with pytest.raises(ValueError, match="past the limit"):
        load_demos(tmp_path, observations="*/top", max_gigabytes=2e-5)


@pytest.mark.parametrize("kept", [0, 630])
def test_a_missing_or_cut_frame_is_named(tmp_path, kept):
    first, *others = files()
    np.savez(tmp_path / "a.npz", obs=padded([first[:kept], *others]), actions=ACTIONS)
    with pytest.raises(ValueError, match="key 'obs', row 0 is cut off"):
        load_demos(tmp_path / "a.npz", episode=False)
