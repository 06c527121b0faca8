"""The file that a recording adds to."""

from pathlib import Path

import gymnasium as gym

from pidm_agents.data import native, trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.files import check_target
from pidm_agents.data.fitting import check_fits
from pidm_agents.data.load import load_demos
from pidm_agents.data.tasks import check_same_task
from pidm_agents.data.wrappers import refuse_normalised


class RecordingFile:
    """An npz file of `env`'s episodes. Whatever would stop the first save is raised before anyone plays."""

    def __init__(self, env: gym.Env, path: Path) -> None:
        refuse_normalised(env)
        if path.suffix.lower() != ".npz":
            raise ValueError(f"{path} is not the name of an npz file; record to one, then use `pidm convert`")
        self._path = check_target(path)
        self._earlier = _read(env, path) if path.exists() else None
        self.earlier = 0 if self._earlier is None else len(self._earlier)  # episodes that it held before

    def write(self, new: Demonstrations | None) -> None:
        """Make the file hold its earlier episodes, followed by `new`. If there are none, remove it."""
        whole = self._earlier + new if self._earlier and new else self._earlier or new
        if whole is None:
            self._path.unlink(missing_ok=True)
        else:
            whole.save(self._path)


def _read(env: gym.Env, path: Path) -> Demonstrations:
    if not native.KIND.matches(path):
        raise ValueError(f"{path} was not written by pidm; record to a new file, or `pidm convert` it first")
    demos = load_demos(path)
    try:
        check_same_task(env, demos)
        check_fits(env, demos)
        demos + Demonstrations([Episode(trees.stack([env.observation_space.sample()]), name="this task")])
    except ValueError as error:
        raise ValueError(f"cannot add to {path}: {str(error).split(';')[0]}; record to a new file") from error
    return demos
