"""Installing the plug-in packages in ``examples/``."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def install(example_name, site_folder) -> None:
    """Build an example and install it in `site_folder`, with no network. Put that folder on the path."""
    pytest.importorskip("hatchling")
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(EXAMPLES / example_name, Path(scratch, example_name))
        offline = "--no-index", "--no-deps", "--no-build-isolation"
        command = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            *offline,
            "--target",
            site_folder,
            source,
        ]
        subprocess.run(command, check=True, timeout=240)


def declare(site_folder, entry_points) -> None:
    """Put a package in `site_folder` that has nothing but this text as its entry points."""
    (info := Path(site_folder, "declared-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: declared\nVersion: 1\n")
    (info / "entry_points.txt").write_text(entry_points)
