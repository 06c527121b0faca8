"""Reads a published set whose source is a pickle, without running what a pickle can name.

Only a file with its pinned checksum is unpickled. A user's own pickle is never read.
"""

import codecs
import hashlib
import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

# NumPy 2 renamed `numpy.core`, so the functions that rebuild arrays are taken from NumPy's own pickling.
_REBUILDERS = {
    "multiarray._reconstruct": np.zeros(1).__reduce__()[0],
    "multiarray.scalar": np.float64(0).__reduce__()[0],
    "numeric._frombuffer": np.zeros(1).__reduce_ex__(5)[0],
}
_ALLOWED = {
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
    "_codecs.encode": codecs.encode,  # how protocol 2 writes bytes
    **{f"numpy.{core}.{name}": item for core in ("core", "_core") for name, item in _REBUILDERS.items()},
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise ValueError(f"a published pickle may hold only NumPy's arrays, not {module}.{name}")
        return _ALLOWED[f"{module}.{name}"]


def repack(source: Path, checksum: str, keys: Mapping[str, str], target: Path) -> None:
    """Write a pickled list of episodes, each a dict of arrays, as a float32 npz file with one row a step.

    `keys` maps ``observations``, ``actions`` and optionally ``rewards`` to the pickle's own keys.
    """
    content = source.read_bytes()
    if hashlib.sha256(content).hexdigest() != checksum:
        raise ValueError(f"{source} does not have the published checksum; run `pidm data fetch` again")
    episodes = _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
    ends = np.cumsum([len(episode[keys["actions"]]) for episode in episodes])
    arrays: dict[str, Any] = {
        name: np.concatenate([episode[key] for episode in episodes], dtype=np.float32)
        for name, key in keys.items()
    }
    for name in ("observations", "actions"):
        arrays[name] = arrays[name].reshape(ends[-1], -1)
    np.savez(target, episode_ends=ends, **arrays)
