"""LeRobot's videos and embedded images, in colour and in depth."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from lerobot_sets import (
    CAMERA,
    FPS,
    POINTER,
    STATE,
    picture,
    save,
    shown,
    steps,
    write,
    write_video,
)
from PIL import Image

from pidm_agents.data.load import load_demos

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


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


@pytest.mark.parametrize(
    ("timestamps", "fps", "video", "expected"),
    [
        (np.arange(7) / 10, 10, range(15, 24), range(15, 22)),  # spare frames
        (np.arange(2, 9) / 10, 10, range(13, 22), range(15, 22)),  # the first rows were cut
        (np.arange(7) / 10, 20, range(14), range(0, 14, 2)),
        (np.arange(7) / 10 + 0.01, 5, range(4), [0, 1, 1, 2, 2, 3, 3]),
        (np.arange(7) / 10 + np.arange(7) % 2 * 0.01, 10, range(8), range(7)),  # a real clock's jitter
        (np.arange(7) / 10, 30, range(7), range(7)),  # the video states a wrong rate
        (np.arange(7) / 10 + 1.7e9, 10, range(7), range(7)),  # the time of day
    ],
)
def test_a_row_takes_the_frame_at_its_timestamp(tmp_path, timestamps, fps, video, expected):
    table = steps(timestamp=[*steps().timestamp[:15], *timestamps])
    write_video(sorted(write(tmp_path, 2, table, videos=True).rglob("*.mp4"))[-1], video, fps)
    assert shown(load_demos(tmp_path, observations=CAMERA, episodes=2).observations[0]) == list(expected)


@pytest.mark.parametrize("ends", [[0.5, 0.8, 1.5], [0, 0, 0], [None] * 3])
def test_a_shared_video_is_read_wherever_its_spans_are_said_to_end(tmp_path, ends):
    file = write(tmp_path, 3, videos=True) / "meta/episodes/chunk-000/file-000.parquet"
    save(file, pd.read_parquet(file).assign(**{f"videos/{CAMERA}/to_timestamp": ends}))
    assert shown(np.concatenate(load_demos(tmp_path, observations=CAMERA).observations)) == list(range(22))


def test_a_row_never_takes_the_next_episodes_frame(tmp_path):
    file = write(tmp_path, 3, videos=True) / "meta/episodes/chunk-000/file-000.parquet"
    spans = {f"videos/{CAMERA}/from_timestamp": [0, 0, 0.8], f"videos/{CAMERA}/to_timestamp": [0.6, 0.8, 1.5]}
    save(file, pd.read_parquet(file).assign(**spans))
    with pytest.raises(ValueError, match=r"has 8 frames.*the length of episode 1 is 9"):
        load_demos(tmp_path, observations=CAMERA)


@pytest.mark.parametrize(
    ("pixel_format", "info", "metres"),
    [
        (
            "gray12le",
            {"is_depth_map": True},
            lambda v: np.exp(np.log(3.51) + v / 4095 * np.log(13.5 / 3.51)) - 3.5,
        ),
        (
            "gray12le",
            {"video.depth_min": 0.5, "video.depth_max": 2, "video.use_log": False},
            lambda v: 0.5 + 1.5 * v / 4095,
        ),
        ("gray16le", {"video.is_depth_map": True}, lambda v: v / 1000),
        ("gray16le", {}, lambda v: v / 1000),
    ],
)
def test_a_depth_video_is_read_in_metres_with_all_its_levels(tmp_path, pixel_format, info, metres):
    av = pytest.importorskip("av")
    levels = np.uint16(np.arange(6 * 18 * 22).reshape(6, 18, 22) + 1700)
    write(tmp_path, 2, features={STATE: {}, "action": {}, CAMERA: {"dtype": "video", "info": info}})
    (file := tmp_path / f"videos/chunk-000/{CAMERA}/episode_000000.mp4").parent.mkdir(parents=True)
    with av.open(str(file), "w", format="matroska") as container:
        stream = container.add_stream("ffv1", FPS)
        stream.height, stream.width, stream.pix_fmt = 18, 22, pixel_format
        for frame in levels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, pixel_format)))
        container.mux(stream.encode())
    (depth,) = load_demos(tmp_path, observations=CAMERA, episodes=0).observations
    assert depth.dtype == np.float32 and np.allclose(depth, metres(levels[..., None]), rtol=0, atol=1e-6)
    (small,) = load_demos(tmp_path, observations=CAMERA, episodes=0, image_size=9).observations
    assert small.shape == (6, 9, 11, 1) and np.isin(small, depth).all()


@pytest.mark.parametrize(
    ("kind", "depth"),
    [("PNG", np.uint16([[0, 1250, 65535]])), ("TIFF", np.float32([[np.nan, 1.25, 65.535]]))],
)
def test_embedded_depth_images(tmp_path, kind, depth):
    Image.fromarray(depth).save(content := io.BytesIO(), kind)
    save(tmp_path / "a.parquet", steps(depth=[{"bytes": content.getvalue(), "path": None}] * 22))
    frames = load_demos(tmp_path / "a.parquet", observations="depth").observations[0]
    assert frames.shape == (6, 1, 3, 1) and np.allclose(frames[5].ravel(), [0, 1.25, 65.535])


@pytest.mark.parametrize(("version", "rows"), [(2, range(6)), (3, range(15))])
def test_a_video_that_is_absent_or_too_short(tmp_path, version, rows):
    file = sorted(write(tmp_path, version, videos=True).rglob("*.mp4"))[-1]
    write_video(file, rows)
    with pytest.raises(ValueError, match=f"{file.name} has 6 frames.*the length of episode 2 is 7"):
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


def test_the_aloha_video_of_version_1(data_dir):
    pytest.importorskip("av")
    folder = data_dir / "public/aloha_sim_transfer_cube_human"
    (frames,) = load_demos(folder, observations="top", image_size=24).observations
    assert frames.shape == (400, 24, 32, 3) and not np.array_equal(frames[0], frames[399])
