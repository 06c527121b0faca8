import json
import os
import shutil
import subprocess
import sys

import numpy as np
import plugins
import pytest

from pidm_agents import Demonstrations, Format, list_formats, load_demos, register_format
from pidm_agents.cli.main import main
from pidm_agents.data.formats.registry import FORMATS
from pidm_agents.data.save import save_demos
from pidm_agents.experiments.pools import load_pool
from pidm_agents.experiments.spec import load_suite

SAMPLE = plugins.EXAMPLES / "jsonl-format" / "sample.jsonl"
OTHERS = """
from pidm_agents import Demonstrations, Format
def read(path):
    return Demonstrations.from_arrays([[[0.0], [1.0]]], source=path.name)
FOLDERS = Format("other_formats:read", markers=["robot.yaml"])
"""
ENTRY_POINTS = """
[pidm.formats]
bad = no_such_module:FORMAT
odd = os:sep
plain = other_formats:read
robot = other_formats:FOLDERS
"""


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(FORMATS, "registered", {})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The example, beside a package with two broken formats, a bare reader and a reader of folders."""
    site = tmp_path_factory.mktemp("site")
    plugins.install("jsonl-format", site)
    (site / "other_formats.py").write_text(OTHERS)
    (site / "others-1.dist-info").mkdir()
    (site / "others-1.dist-info" / "METADATA").write_text("Name: others\nVersion: 1\n")
    (site / "others-1.dist-info" / "entry_points.txt").write_text(ENTRY_POINTS)
    return site


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    vars(FORMATS).pop("_plugins", None)
    yield
    vars(FORMATS).pop("_plugins", None)


def read_bytes(path, scale=1):
    return Demonstrations.from_arrays([scale * np.frombuffer(path.read_bytes(), np.uint8).astype(float)])


def written(folder, *names):
    for name in names:
        (folder / name).write_bytes(b"\x80\1\2")  # as a pickle starts
    return folder / names[0]


@pytest.mark.parametrize(
    "register",
    [
        lambda: register_format("mine", read_bytes, suffixes=[".log.gz"]),
        lambda: register_format("mine", suffixes="LOG.GZ")(read_bytes),
        lambda: register_format("mine", Format(read_bytes, suffixes=[".log.gz"])),
    ],
)
def test_a_registered_reader_gets_files_folders_and_options(tmp_path, register):
    register()
    file = written(tmp_path, "a.Log.gz", "b.mine", "c.bin", "notes.txt")
    assert list_formats()[-1] == "mine"
    assert load_demos(file, scale=2)[0].observations.tolist() == [256, 2, 4]
    assert len(load_demos(tmp_path)) == 2 and len(load_demos(tmp_path / "c.bin", format="mine")) == 1
    with pytest.raises(ValueError, match="unknown mine option 'scael'; did you mean 'scale'"):
        load_demos(file, scael=2)


def test_the_decorator_leaves_the_function_which_may_take_any_option(tmp_path):
    @register_format("mine")
    def read(path, **options):
        return Demonstrations.from_arrays([[0, 1]], source=options["player"])

    assert load_demos(written(tmp_path, "a.mine"), player="Ada").source == read(None, player="Ada").source


def test_our_suffixes_stay_ours_unless_a_marker_or_the_user_says_otherwise(tmp_path):
    (tmp_path / "a.csv").write_text("episode,obs_0\n0,1\n0,2\n")
    register_format("mine", read_bytes, suffixes=[".csv"])
    register_format("robot", lambda folder: read_bytes(folder / "robot.yaml"), markers="robot.yaml")
    assert load_demos(tmp_path).steps == 1 and load_demos(tmp_path, format="mine").steps > 9
    written(tmp_path, "robot.yaml")
    assert load_demos(tmp_path).steps == 2


def test_a_reader_that_knows_no_budget_is_held_to_it(tmp_path):
    register_format("mine", read_bytes)
    register_format("unread", lambda path: pytest.fail("a file past the limit was opened"))
    written(tmp_path, "a.mine", "b.mine")
    assert load_demos(tmp_path / "a.mine", max_gigabytes=30e-9).steps == 2
    with pytest.raises(ValueError, match=r"b\.mine brings the data to .* raise max_gigabytes"):
        load_demos(tmp_path, max_gigabytes=30e-9)
    with pytest.raises(ValueError, match="raise max_gigabytes"):
        load_demos(tmp_path / "a.mine", format="unread", max_gigabytes=2e-9)


def test_slips_in_a_format_are_named(tmp_path):
    register_format("mine", lambda path: [np.zeros((3, 2))])
    with pytest.raises(TypeError, match=r"the mine reader returned list for .*a\.mine, not Demonstrations"):
        load_demos(written(tmp_path, "a.mine"))
    with pytest.raises(ValueError, match="'csv' is a built-in format"):
        register_format("csv", read_bytes)
    for arguments in [(read_bytes,), ("mine", ".mine")]:
        with pytest.raises(TypeError, match="takes a name and then a Format"):
            register_format(*arguments)
    with pytest.raises(TypeError, match="is a function or 'module:function'"):
        Format([".mine"])


def test_a_registered_writer_converts_and_its_failure_leaves_the_old_file(tmp_path, capsys):
    def write(demos, path):
        path.write_bytes(b"\7")
        if len(demos) > 1:
            raise ValueError("one episode a file")
        path.write_bytes(demos[0].observations.astype(np.uint8).tobytes())
        return ["fractions were dropped"]

    register_format("mine", read_bytes, writer=write)
    register_format("unwritten", read_bytes)
    demos, target = Demonstrations.from_arrays([[1.5, 2.5]]), tmp_path / "b.mine"
    demos.save(tmp_path / "a.npz")
    assert main(["convert", str(tmp_path / "a.npz"), str(target)]) == 0
    assert "Note: fractions were dropped" in capsys.readouterr().out
    with pytest.raises(ValueError, match="one episode a file"):
        save_demos(demos + demos, target, overwrite=True)
    assert load_demos(target)[0].observations.tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"cannot write .* as unwritten.* hdf5, minari, mine$"):
        save_demos(demos, tmp_path / "c.unwritten")


def test_the_example_reads_files_and_folders_beside_broken_plug_ins(installed, tmp_path):
    first, second = load_demos(SAMPLE)
    assert first.observations.tolist() == [[0.5, -0.25], [0.4, -0.175], [0.3, -0.125]] and first.terminated
    assert second.actions.tolist() == [[0.6, -0.3], [0.4, -0.2]] and second.rewards.tolist() == [-0.16, -0.11]
    for name in ("a.ndjson", "b.ndjson", "c.log", "notes.txt"):
        shutil.copy(SAMPLE, tmp_path / name)
    assert len(load_demos(tmp_path)) == 4
    assert load_demos(tmp_path / "c.log", format="jsonl", actions=False).actions == (None, None)


def test_the_example_serves_commands_and_suites(installed, tmp_path, capsys):
    assert main(["convert", str(SAMPLE), str(tmp_path / "a.npz"), "--read", "actions=reward"]) == 0
    assert load_demos(tmp_path / "a.npz")[0].actions.tolist() == [-0.44, -0.33]
    shutil.copy(SAMPLE, tmp_path)
    suite = 'data = "sample.jsonl"\ndemos = [1]\n[envs.cursor]\nid = "toys:Cursor-v0"\n[agents.nearest]\n'
    (tmp_path / "suite.toml").write_text(suite)
    (entry,) = load_suite(tmp_path / "suite.toml").envs.values()
    assert load_pool(entry, tmp_path, 1).demos.digest() == load_demos(SAMPLE).digest()

    assert main(["list"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "Formats npz reads and writes .npz" in shown and "jsonl reads .jsonl, .ndjson" in shown
    assert "bad unavailable: the format 'bad'" in shown
    assert main(["list", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["formats"] == list_formats() and list(result["unavailable_formats"]) == ["bad", "odd"]


def test_entry_points_may_name_a_bare_reader_or_a_reader_of_folders(installed, tmp_path):
    written(tmp_path, "a.bin", "notes.txt")
    assert load_demos(tmp_path / "a.bin", format="plain").source == "a.bin"
    assert load_demos(tmp_path, format="plain").source == tmp_path.name
    assert load_demos(written(tmp_path, "b.plain")).source == load_demos(tmp_path).source == "b.plain"
    written(tmp_path, "robot.yaml")
    assert load_demos(tmp_path).source == tmp_path.name


def test_a_broken_plug_in_is_named_where_it_may_be_the_cause(installed, tmp_path):
    for name in ("a.bad", "a.odd", "a.log"):
        (tmp_path / name).write_text("text")
    with pytest.raises(ImportError, match=r"the format 'bad' .* No module named 'no_such_module'"):
        load_demos(tmp_path / "a.bad")
    with pytest.raises(ImportError, match=r"'odd' .* must be a Format"):
        load_demos(tmp_path / "a.odd")
    with pytest.raises(ValueError, match=r"cannot tell the format .* jsonl.* 'bad' .* failed to import"):
        load_demos(tmp_path / "a.log")


def test_reading_and_writing_our_own_format_imports_nothing_else(site, tmp_path):
    script = """
import sys
from pidm_agents import list_formats, load_demos
from pidm_agents.data.save import save_demos
assert "jsonl" in list_formats()
demos = load_demos(sys.argv[1]) + load_demos(sys.argv[1] + "/a.npz")
save_demos(demos, sys.argv[1] + "/b.npz")
print(*sys.modules)
"""
    Demonstrations.from_arrays([[0, 1]]).save(tmp_path / "a.npz")
    written(tmp_path, "README.md")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
    imported = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=env, text=True).split()
    heavy = {"torch", "pandas", "scipy", "h5py", "zarr", "pyarrow", "minari"}
    assert not {"pidm_jsonl", "other_formats", *heavy} & set(imported)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"observation": [1], "action": 0}\n{"observation": [', "line 2, is not JSON"),
        (b"[1, 2]", "line 1, is not a JSON object"),
        (b'{"state": [1]}', r"no 'observation', but \['state'\]; name it with observations="),
        (b'{"observation": [1], "force": 0}', "no 'action' in line 1; name the key"),
        (b'{"observation": [1], "action": 0, "terminated": "no"}', "write true or false"),
        (b'{"observation": ["1"], "action": 0}', "for 'observation' in line 1; write numbers"),
        (b"\n\n", "only blank lines"),
        ("{}".encode("utf-16"), "encoding=utf-16"),
    ],
)
def test_the_example_names_what_is_wrong(installed, tmp_path, content, message):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_demos(tmp_path / "a.jsonl")
