"""Reading our own npz file from an open archive."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pidm_agents.data import native
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats.limits import Budget

HEADER, KIND = native.HEADER, native.KIND


def read_native(arrays: Mapping[str, np.ndarray], path: Path, budget: Budget) -> Demonstrations:
    """The demonstrations in an open archive that has our header."""
    episodes, metadata = native.read(arrays, path)
    return Demonstrations(episodes, **metadata)
