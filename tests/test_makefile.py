"""``make results-NAME`` replaces a committed output only after a run that succeeded."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")
SCRIPT = "import sys\nprint('argv[0]=')\nprint('measured', *sys.argv[1:])\nsys.exit('--miss' in sys.argv)\n"


@pytest.fixture
def results(tmp_path):
    """The folder of committed outputs, in a checkout that has one script."""
    shutil.copy(Path(__file__).parents[1] / "Makefile", tmp_path)
    (folder := tmp_path / "benchmarks" / "results").mkdir(parents=True)
    (tmp_path / "benchmarks" / "scale.py").write_text(SCRIPT)
    return folder


def make(results, *words):
    command = ["make", "--old-file=install", f"BIN={Path(sys.executable).parent}", *words]
    return subprocess.run(command, cwd=results.parents[1], capture_output=True).returncode


@pytest.mark.parametrize(
    ("name", "printed"), [("scale", "measured"), ("scale-big-files", "measured big-files")]
)
def test_a_scripts_output_is_kept_only_if_it_succeeds(results, name, printed):
    assert make(results, f"results-{name}") == 0
    assert make(results, f"results-{name}", "ARGS=--miss") != 0
    assert {path.name: path.read_text() for path in results.iterdir()} == {f"{name}.md": f"{printed}\n"}


def test_a_failed_suite_leaves_its_committed_output(results):
    (results / "lost").mkdir()
    (results / "lost" / "summary.md").write_text("committed")
    assert make(results, "results-lost") != 0
    assert (results / "lost" / "summary.md").read_text() == "committed"
