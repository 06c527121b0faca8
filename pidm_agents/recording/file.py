"""The file that a recording adds to."""

import tempfile
from pathlib import Path

import gymnasium as gym

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.fitting import check_fits
from pidm_agents.data.formats import native
from pidm_agents.data.formats.archive import open_archive
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.tasks import check_same_task


def read_earlier(env: gym.Env, path: Path) -> Demonstrations | None:
    """What `path` already holds. Whatever would stop the first save is raised before anyone plays."""
    if path.is_dir() or (not path.exists() and path.suffix.lower() != ".npz"):
        raise ValueError(f"{path} is not the name of an npz file; record to one, then use `pidm convert`")
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()
    if not path.exists():
        return None
    budget = Budget()
    with open_archive(path, budget) as arrays:
        if native.HEADER not in arrays:
            raise ValueError(
                f"{path} was not written by pidm; record to a new file, or `pidm convert` it first"
            )
        demos = native.read_native(arrays, path, budget)
    try:
        check_same_task(env, demos)
        check_fits(env, demos)
        demos + Demonstrations([Episode(trees.stack([env.observation_space.sample()]), name="this task")])
    except ValueError as error:
        raise ValueError(f"cannot add to {path}: {str(error).split(';')[0]}; record to a new file") from error
    return demos
