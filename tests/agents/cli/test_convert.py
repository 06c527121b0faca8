import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import typer
from gymnasium.envs.classic_control import MountainCarEnv
from typer.testing import CliRunner

from pidm_agents.cli.convert import convert
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos

app = typer.Typer()
app.command()(convert)


def run(*words):
    return json.loads(CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False).stdout)


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    (tmp_path / "log.csv").write_text("episode;x;v;push\n0;-0,5;0;1\n0;-0,4;0,01;2\n0;-0,3;0,02;0\n")
    run(
        "log.csv",
        "a.npz",
        "--read",
        "observations=x,v",
        "--read",
        "actions=push",
        "--read",
        "shift_actions=1",
    )


@pytest.mark.parametrize(
    ("target", "library"),
    [("b.csv", "pandas"), ("b.tsv", "pandas"), ("b.h5", "h5py"), ("car/b-v0", "minari")],
)
def test_there_and_back(target, library):
    pytest.importorskip(library)
    assert run("a.npz", target, "--env", "MountainCar-v0")["steps"] == 2
    run(target, "c.npz")
    (episode,) = demos = load_demos("c.npz")
    assert episode.observations.tolist() == [[-0.5, 0], [-0.4, 0.01], [-0.3, 0.02]]
    assert episode.actions.ravel().tolist() == [2, 0] and episode.rewards is None
    assert demos.env_id == (None if library == "pandas" else "MountainCar-v0")


def test_it_says_what_a_table_cannot_hold():
    parts = {"b": np.ones((2, 2)), "a": np.zeros(2)}
    Demonstrations([Episode(parts, [1])], task="Stack").save("dict.npz")
    flattened, origin = run("dict.npz", "dict.csv")["notes"]
    assert "3 columns" in flattened and "Stack" in origin
    assert load_demos("dict.csv")[0].observations[0].tolist() == [0, 1, 1]
    assert load_demos("dict.csv").observation_names == ("obs_a", "obs_b[0]", "obs_b[1]")
    Demonstrations([Episode(parts, [1]), Episode(parts)]).save("mixed.npz")
    with pytest.raises(ValueError, match="with and without actions"):
        run("mixed.npz", "mixed.csv")


def test_it_replaces_nothing_unasked_and_never_its_source(tmp_path):
    before = (tmp_path / "a.npz").read_bytes()
    (tmp_path / "link.npz").symlink_to("a.npz")
    for source, target in [
        ("a.npz", "a.npz"),
        ("a.npz", "link.npz"),
        ("link.npz", "./a.npz"),
        (".", "all.npz"),
    ]:
        with pytest.raises(ValueError, match="its source"):
            run(source, target, "--overwrite", "--read", "format=npz")
    assert (tmp_path / "a.npz").read_bytes() == before
    with pytest.raises(FileExistsError, match="--overwrite"):
        run("a.npz", "log.csv")
    run("a.npz", "log.csv", "--overwrite")
    assert load_demos("log.csv").steps == 2
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.png").touch()
    with pytest.raises(FileExistsError, match="more than a Minari dataset"):
        run("a.npz", "photos", "--to", "minari", "--overwrite")


def test_files_that_options_name_and_links_lead_to_are_sources_too(tmp_path):
    (tmp_path / "takes").mkdir()
    (tmp_path / "takes/states.txt").write_text("1 2\n3 4\n")
    (tmp_path / "takes/u.csv").write_text("5\n6\n")
    (tmp_path / "takes/linked.npz").symlink_to(tmp_path / "a.npz")
    for words in (
        ["takes/states.txt", "takes/u.csv", "--read", "actions=u.csv", "--read", "episode=false"],
        ["takes", "a.npz", "--read", "format=npz"],
    ):
        with pytest.raises(ValueError, match="its source"):
            run(*words, "--overwrite")
    assert (tmp_path / "takes/u.csv").read_text() == "5\n6\n"


@pytest.mark.parametrize("format", ["npz", "csv", "hdf5"])
def test_overwrite_replaces_no_file_of_another_format(tmp_path, format):
    for name in ("model.bin", f"model.{format}"):
        (tmp_path / name).write_bytes(b"\0weights")
        with pytest.raises(FileExistsError, match=f"is not a file of the format {format}"):
            run("a.npz", name, "--to", format, "--overwrite")
        assert (tmp_path / name).read_bytes() == b"\0weights"


def test_sources_are_merged_by_the_names_of_their_columns(tmp_path):
    (tmp_path / "1.csv").write_text("episode,obs_x,obs_y,action_u,action_v\n0,1,2,3,4\n")
    (tmp_path / "2.csv").write_text("action_v,obs_y,action_u,obs_x,episode\n4,2,3,1,0\n")
    run("2.csv", "2.npz")
    run("1.csv", "2.npz", "both.csv")
    assert [(e.observations.tolist(), e.actions.tolist()) for e in load_demos("both.csv")] == [
        ([[1, 2]], [[3, 4]])
    ] * 2


@pytest.mark.parametrize(
    ("target", "library"), [("b.npz", "numpy"), ("b.csv", "pandas"), ("b.h5", "h5py"), ("b-v0", "minari")]
)
def test_map_coordinates_and_timestamps_keep_their_precision(tmp_path, target, library):
    pytest.importorskip(library)
    rows = [[5_000_000.01 + step / 100, 1_700_000_000.125 + step] for step in range(4)]
    lines = [f"0,{north:.2f},{time},{north:.2f}" for north, time in rows]
    (tmp_path / "map.csv").write_text("\n".join(["episode,obs_north,obs_time,action", *lines, ""]))
    run("map.csv", target, "--read", "end_at=[0,5000000.025]", "--allow-loss")
    (episode,) = load_demos(target)
    assert np.abs(episode.observations - rows[:3]).max() < 1e-6
    assert np.abs(episode.actions - [5_000_000.01, 5_000_000.02]).max() < 1e-6


def test_minari_gets_no_private_option_of_an_environment(tmp_path, monkeypatch):
    pytest.importorskip("minari")
    spec = replace(gym.spec("MountainCar-v0"), id="Lab-v0", entry_point=f"{__name__}:lab")
    monkeypatch.setitem(gym.registry, "Lab-v0", spec)
    notes = run("a.npz", "lab-v0", "--env", "Lab-v0", "--env-arg", "calibration=/srv/lab/cal.yaml")["notes"]
    stored = (tmp_path / "minari/lab-v0/data/metadata.json").read_text()
    assert "Lab-v0" in stored and "/srv/lab" not in stored and "'calibration'" in notes[-1]


def lab(calibration):
    return MountainCarEnv()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["b.zarr"], "cannot write b.zarr as zarr"),
        (["b.npz", "--env", "CartPole-v1"], r"shape \(2,\) a step"),
    ],
)
def test_mistakes_write_nothing(tmp_path, words, message):
    with pytest.raises(ValueError, match=message):
        run("a.npz", *words)
    assert not (tmp_path / words[0]).exists()
