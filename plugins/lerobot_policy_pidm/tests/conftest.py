import logging
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import mkdtemp

import pytest

# LeRobot reads these as it is imported.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HOME": mkdtemp(), "OMP_NUM_THREADS": "1"}
TUTORIAL = Path(__file__).parents[3] / "docs/tutorial.md"


@pytest.fixture(scope="session")
def tutorial(tmp_path_factory):
    """The folder in which the tutorial's commands have run, each in its own process; and what each said."""
    folder, said = tmp_path_factory.mktemp("tutorial"), {}
    for line in re.findall(r"^lerobot-.*", TUTORIAL.read_text("utf-8").replace("\\\n", ""), re.MULTILINE):
        name, *flags = shlex.split(line)
        done = subprocess.run(
            [Path(sys.executable).with_name(name), *flags], cwd=folder, capture_output=True, text=True
        )
        said[name] = done.stdout + done.stderr
        assert done.returncode == 0, said[name]
    return folder, said


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command's own entry point in this process, which spares its imports. Returns pidm's log."""

    def command(line):
        name, *flags = shlex.split(line)
        monkeypatch.setattr(sys, "argv", [name, *flags])
        said.clear()
        (entry,) = entry_points(group="console_scripts", name=name)
        assert not entry.load()()
        return "\n".join(said)

    said = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("pidm"), "filters", [lambda it: not said.append(it.getMessage())])
    return command
