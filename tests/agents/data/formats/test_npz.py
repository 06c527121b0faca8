import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import limits
from pidm_agents.data.formats.splitting import OneEpisodeWarning
from pidm_agents.data.load import load_demos

OBS = np.arange(10, dtype=np.float32).reshape(5, 2)
ACTS = np.array([0, 2, 3, 0, 2])
CLOSED = np.insert(OBS, [2, 5], -1, axis=0)  # with each episode's final observation


def npz(path, **arrays):
    np.savez(path, **arrays)
    return path


class Trap:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_version_1_opens_for_ever():
    demos = load_demos(Path(__file__).parents[1] / "fixtures" / "version1.npz")
    assert (demos.env_id, demos.task, demos.source) == ("Example-v0", "Example", "simulated")
    first, second, third = demos
    assert first.observations["position"].tolist() == [[0, 1], [2, 3], [4, 5]]
    assert [e.observations["position"].dtype for e in demos] == [np.float32, np.float64, np.float32]
    grip, image = first.observations["hand"]
    assert grip.tolist() == [0, 1, 0] and image.shape == (3, 1, 2) and image.dtype == np.uint8
    assert (first.actions.tolist(), first.rewards.tolist(), first.terminated) == ([2, 0], [0, 1], True)
    assert second.actions is None and second.rewards is None
    assert (third.actions.tolist(), third.rewards.tolist(), third.terminated) == ([1, 3], [0.5, 0.25], False)


@pytest.mark.parametrize("name", ["demos", "demos.data"])
def test_save_keeps_the_exact_name(tmp_path, name):
    demos = Demonstrations([Episode(OBS, ACTS)])
    demos.save(tmp_path / name)
    assert [file.name for file in tmp_path.iterdir()] == [name]
    assert load_demos(tmp_path / name).digest() == demos.digest()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "demos.npz"
    Demonstrations([Episode(OBS, ACTS)]).save(path)
    before = path.read_bytes()

    def full_disk(file, header):
        file.write(b"half")
        raise OSError("no space left")

    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", full_disk)
    with pytest.raises(OSError, match="no space"):
        Demonstrations([Episode(OBS)]).save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_newer_version_or_a_wrong_table_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        load_demos(npz(tmp_path / "new.npz", pidm=json.dumps({"version": 2})))
    Demonstrations([Episode(OBS, ACTS)]).save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as file:
        npz(tmp_path / "b.npz", **{**file, "episodes": np.array([[0, 4, 4, 0, 0]])})
    with pytest.raises(ValueError, match="damaged"):
        load_demos(tmp_path / "b.npz")


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"obs": CLOSED, "acts": ACTS, "indices": [2], "terminal": [True, False]}, {}),
        ({"obs": OBS, "actions": ACTS, "episode_starts": [True, False, True, False, False]}, {}),
        ({"obs": OBS, "actions": ACTS, "episode_starts": [0, 2]}, {}),
        ({"state": OBS, "action": ACTS, "episode_ends": [2, 5]}, {}),
        ({"observations": OBS, "actions": ACTS, "terminals": [0, 1, 0, 0, 0], "timeouts": [0] * 5}, {}),
        ({"observations": CLOSED, "actions": ACTS, "episode": list("bbaaa")}, {}),
        (
            {"x": OBS, "u": ACTS, "run": [7, 7, 8, 8, 8]},
            {"observations": "x", "actions": "u", "episode": "run"},
        ),
    ],
)
def test_flat_layouts(tmp_path, arrays, options):
    first, second = load_demos(npz(tmp_path / "a.npz", **arrays), **options)
    assert (first.actions.tolist(), second.actions.tolist()) == ([0, 2], [3, 0, 2])
    assert np.array_equal(second.observations[:3], OBS[2:])
    assert len(second.observations) == (4 if any(a is CLOSED for a in arrays.values()) else 3)
    assert first.terminated == any(key.startswith("terminal") for key in arrays) and not second.terminated


def test_arrays_with_an_episode_axis(tmp_path):
    demos = load_demos(npz(tmp_path / "a.npz", obs=np.zeros((3, 6, 2)), actions=np.zeros((3, 5, 1))))
    assert [e.observations.shape for e in demos] == [(6, 2)] * 3 and demos.steps == 15


def test_no_marks_is_one_episode_and_says_so(tmp_path):
    path = npz(tmp_path / "a.npz", obs=OBS, actions=ACTS, episode=3, reward=1.5)
    with pytest.warns(OneEpisodeWarning, match=r"read as one episode.*episode_length="):
        assert len(load_demos(path)) == 1
    assert len(load_demos(path, episode_length=1)) == 5


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"obs": OBS, "state": OBS, "actions": ACTS}, "say which to use"),
        ({"obs": OBS, "force": ACTS}, "'force'.*actions=KEY"),
        ({"x": OBS}, "observations=KEY"),
        ({"obs": OBS, "actions": ACTS, "episode_ends": [2, 9]}, "does not cut its 5 steps"),
        ({"obs": OBS, "actions": ACTS, "episode_ends": np.array([4, 2, 5], np.uint8)}, "does not cut"),
        ({"obs": OBS[:4], "actions": ACTS, "episode_ends": [2, 5]}, "4 observations for 5 steps"),
        ({"obs": OBS[:0], "actions": ACTS[:0]}, "no rows"),
        ({"obs": OBS.astype(str), "actions": ACTS}, "needs numbers"),
        (
            {"obs": np.where(OBS == 7, np.nan, OBS), "actions": ACTS, "episode_ends": [2, 5]},
            r"a\.npz, episode 1: NaN in its observations at step 1, column 1",
        ),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=message):
        load_demos(npz(tmp_path / "a.npz", **arrays))


def test_nothing_is_unpickled(tmp_path):
    trap = np.array([Trap(tmp_path / "sprung")])
    assert len(load_demos(npz(tmp_path / "a.npz", obs=CLOSED, acts=ACTS, indices=[2], infos=trap))) == 2
    np.save(tmp_path / "b.npy", trap)
    for name in ("c.pkl", "d.npz"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
    npz(tmp_path / "e.npz", obs=trap, acts=ACTS)
    for name in ("b.npy", "c.pkl", "d.npz", "e.npz"):
        with pytest.raises(ValueError, match=r"pickle.*from_arrays"):
            load_demos(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_a_header_that_claims_a_huge_size(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)}
    )
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as file:
        file.writestr("obs.npy", header.getvalue())
    for name in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match=r"claims the shape \(1000000000000, 3\)"):
            load_demos(tmp_path / name)


def test_limits_hold_across_a_folder(tmp_path, monkeypatch):
    for i in range(3):
        np.savez_compressed(tmp_path / f"{i}.npz", obs=np.zeros((50_000, 1)), episode_ends=[1, 50_000])
    assert len(load_demos(tmp_path / "0.npz", max_gigabytes=0.001)) == 2
    with pytest.raises(ValueError, match=r"2\.npz.*past the limit of 0.001 GB"):
        load_demos(tmp_path, max_gigabytes=0.001)
    monkeypatch.setattr(limits, "MAX_EPISODES", 5)
    with pytest.raises(ValueError, match="6 episodes, past the limit"):
        load_demos(tmp_path)


def test_npy_tables(tmp_path):
    table = np.c_[[0, 0, 1, 1, 1], OBS, ACTS]
    path = tmp_path / "a.npy"
    np.save(path, table)
    with pytest.raises(ValueError, match="4 unnamed columns"):
        load_demos(path)
    with pytest.raises(ValueError, match="columns 0 to 3"):
        load_demos(path, actions=4)
    with pytest.warns(OneEpisodeWarning):
        assert np.array_equal(load_demos(path, observations="1:3", actions=-1)[0].observations, OBS)
    demos = load_demos(path, episode=0, actions=3)
    assert np.array_equal(demos[1].observations, OBS[2:]) and demos[1].actions.tolist() == [[3], [0], [2]]
    np.save(path, np.stack([table, table + 1, table + 2]))
    assert [e.actions[0, 0] for e in load_demos(path, actions=-1)] == [0, 1, 2]


def test_save_replaces_only_a_file_of_its_own_kind(tmp_path):
    demos = Demonstrations([Episode(OBS, ACTS)])
    np.savez(tmp_path / "raw.npz", obs=OBS, actions=ACTS, notes="kept")
    with pytest.raises(FileExistsError, match="is not an npz file of pidm's"):
        demos.save(tmp_path / "raw.npz")
    with pytest.raises(ValueError, match=r"writes npz, but .* ends in \.csv"):
        demos.save(tmp_path / "log.csv")
    demos.save(tmp_path / "own.npz")
    (demos + demos).save(tmp_path / "own.npz")
    assert np.load(tmp_path / "raw.npz")["notes"] == "kept" and len(load_demos(tmp_path / "own.npz")) == 2


def test_a_task_that_is_a_path_is_stored_without_its_folders(tmp_path):
    Demonstrations([Episode(OBS, ACTS)], task=str(tmp_path / "kitchen.txt")).save(tmp_path / "a.npz")
    assert json.loads(str(np.load(tmp_path / "a.npz")["pidm"]))["task"] == "kitchen.txt"
