import json

import numpy as np
import pytest
import typer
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
    assert "obs_0 to obs_2" in flattened and "Stack" in origin
    assert load_demos("dict.csv")[0].observations[0].tolist() == [0, 1, 1]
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
