"""An npz file: ours, a published navigation episode, or named arrays with one row a step."""

from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data import native
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats import navigation
from pidm_agents.data.formats.archive import open_archive
from pidm_agents.data.formats.flat import read_flat
from pidm_agents.data.formats.limits import Budget


def read_npz(path: Path, budget: Budget, **options: Any) -> Demonstrations:
    """The keys decide the layout. `options` are those of `read_flat`."""
    with open_archive(path, budget) as arrays:
        if native.HEADER in arrays:
            if options:
                raise ValueError(f"{path} is pidm's own file and describes itself; drop {', '.join(options)}")
            budget.take_episodes(len(np.atleast_1d(arrays.get("episodes", ()))), path)
            episodes, metadata = native.read(arrays, path)
            return Demonstrations(episodes, **metadata)
        if not options and all(key in arrays for key in navigation.KEYS) and arrays["success"].size == 1:
            return navigation.read_navigation(arrays, path)
        return read_flat(arrays, path, budget, **options)


def write_npz(demos: Demonstrations, path: Path) -> None:
    """Write our own layout."""
    native.write(path, demos.episodes, demos.metadata)
