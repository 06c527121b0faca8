"""The navigation recordings of Schäfer et al. (ICML 2026): one npz file an episode."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pidm_agents.data.demonstrations import Demonstrations, Episode

KEYS = ("state", "action", "obs", "reward", "success")
TASKS = {"four_room": "FourRoom", "zigzag": "Zigzag", "maze": "Maze", "multiroom": "Multiroom"}
SOURCES = {"human": "human", "astar": "published planner"}
_ENDING = "_trajectory_data.npz"
_NAME = re.compile(rf"({'|'.join(TASKS)})_({'|'.join(SOURCES)})_\d+{re.escape(_ENDING)}")


def read_navigation(arrays: Mapping[str, np.ndarray], path: Path) -> Demonstrations:
    """One episode. Learners see ``state``; ``obs`` is the position alone."""
    terminated = bool(arrays["success"].any())
    episode = Episode(arrays["state"], arrays["action"], arrays["reward"], terminated, str(path))
    if named := _NAME.fullmatch(path.name):
        task = TASKS[named[1]]
        return Demonstrations([episode], f"PIDM-{task}-v0", task, SOURCES[named[2]])
    return Demonstrations([episode])


def without_companions(files: list[Path]) -> list[Path]:
    """Leave out the files, such as ``_states.npz``, that repeat part of an episode beside it."""
    stems = {file.name.removesuffix(_ENDING) for file in files if file.name.endswith(_ENDING)}
    return [file for file in files if file.name.rpartition("_")[0] not in stems]
