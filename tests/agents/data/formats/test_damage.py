"""A cut or altered file gives a clear error, or nothing but what it still says.

An npz file has checksums, so it gives the same data or an error. A CSV file has none: with a digit changed,
or cut after one, it is another valid file. It then gives the numbers that stand in it, and never others.
"""

import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest

from pidm_agents.data import frames
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos

VALUES = np.random.default_rng(0).normal(size=(8, 4)).round(2)
TABLE = np.c_[np.arange(8) // 4, VALUES]
HEADER = "episode,obs_0,obs_1,action_0,action_1\n"
BODY = "".join(",".join(f"{value:g}" for value in row) + "\n" for row in TABLE)
FORMS = {"named": (HEADER, {}), "unnamed": ("", {"episode": 0, "observations": "1:3", "actions": "3:"})}


def attempt(path, content, **options):
    """The data, or `None` after an error of one line that names the file."""
    path.write_bytes(content)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return load_demos(path, **options)
        except ValueError as error:
            assert path.name in str(error) and "\n" not in str(error)
    return None


def changed(whole, first, count, alphabet):
    """Seeded copies of `whole`: cut, with a zeroed tail, or with a byte replaced, added or removed."""
    rng = np.random.default_rng(0)
    for at in rng.integers(first, len(whole), count):
        byte, head, tail = bytes([rng.choice(list(alphabet))]), whole[:at], whole[at:]
        yield (
            head
            + [b"", bytes(len(tail)), byte + tail[1:], byte + tail[1:], byte + tail, tail[1:]][
                rng.integers(6)
            ]
        )


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_file_gives_the_numbers_that_stand_in_it(tmp_path, form):
    header, options = FORMS[form]
    read = 0
    for content in changed((header + BODY).encode(), len(header), 200, b'07,.-e;" \t\n\r#x\0\xff'):
        if (demos := attempt(tmp_path / "a.csv", content, **options)) is None:
            continue
        read += 1
        text = io.StringIO(content.decode()[len(header) :], newline=None)
        rows = [row for row in csv.reader(text) if "".join(row).strip()]
        if not header and rows[0][0].startswith("#"):
            del rows[0]  # a comment above the table
        seen, taken = (
            [[float(cell) for cell in row[i : i + 2] if cell.strip()] for row in rows] for i in (1, 3)
        )
        assert np.allclose(np.concatenate(demos.observations), seen), content
        assert np.allclose(np.concatenate(demos.actions), [row for row in taken if row]), content
    assert 20 < read < 180


def test_zeros_far_down_a_csv_file(tmp_path):
    content = ("obs_0,action\n" + "1.25,2.75\n" * 1500).encode()
    (tmp_path / "a.csv").write_bytes(content[:-23] + bytes(23))
    with pytest.raises(ValueError, match="damaged: line 1499 holds zero bytes"):
        load_demos(tmp_path / "a.csv")


@pytest.mark.parametrize("save", [None, np.savez, np.savez_compressed], ids=["ours", "plain", "compressed"])
def test_an_npz_file_gives_the_same_data(tmp_path, save):
    path = tmp_path / "a.npz"
    if save is None:
        Demonstrations([Episode(VALUES, VALUES[1:], VALUES[1:, 0], True)] * 2).save(path)
    else:
        save(path, obs=np.tile(VALUES, 99), actions=VALUES, rewards=VALUES[:, 0], dones=np.arange(8) == 3)

    def summary(demos):
        return demos.digest(), [(e.rewards.tolist(), e.terminated) for e in demos]

    whole, expected = path.read_bytes(), summary(load_demos(path))
    directory = whole.index(b"PK\1\2")
    copies = [*changed(whole, 0, 100, range(256)), *changed(whole, directory, 150, range(256))]
    copies.append(whole.replace(b"(8, 396)", b"(8, 196)"))  # fewer bytes are read than the checksum covers
    copies.append(whole[:directory] + whole[directory:].replace(b"dones", b"bones"))
    copies.append(whole[: directory + 33] + b"\x7f" + whole[directory + 34 :])  # a comment hides the rest
    for content in copies:
        demos = attempt(path, content)
        assert demos is None or summary(demos) == expected


def test_a_full_disk_is_not_blamed_on_an_hdf5_file(tmp_path, monkeypatch):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["data/demo_0/obs/camera"] = np.ones((100, 96, 96, 3), np.uint8)

    def full(*arguments):
        raise frames.NoRoomError("the temporary folder is full")

    monkeypatch.setattr(frames, "kept", full)
    with pytest.raises(OSError, match="the temporary folder is full"):
        load_demos(tmp_path / "a.hdf5")


def test_a_parquet_table_with_a_missing_shard(tmp_path):
    pytest.importorskip("pyarrow")
    (tmp_path / "data").mkdir()
    table = pd.DataFrame(TABLE, columns=HEADER.strip().split(","))
    table[:4].to_parquet(tmp_path / "data/train-00000-of-00002.parquet")
    with pytest.raises(ValueError, match="holds 1 of the 2 files"):
        load_demos(tmp_path)
    table[4:].to_parquet(tmp_path / "data/train-00001-of-00002.parquet")
    assert len(load_demos(tmp_path)) == 2
