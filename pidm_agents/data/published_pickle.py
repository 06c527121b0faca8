"""Reading a published set whose source is a pickle, without running what a pickle can name.

Only bytes with a pinned checksum get this far. A user's own pickle is never read.
"""

import hashlib
import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

KEYS = ("observations", "actions")
ADMITTED = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    *(
        (f"numpy.{core}.multiarray", name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
    ("_codecs", "encode"),  # how protocol 2 writes bytes
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ADMITTED:
            raise ValueError(f"a published pickle may hold only NumPy's arrays, not {module}.{name}")
        if module.endswith("multiarray"):  # NumPy 2 renamed the module, so ask NumPy for its own
            return (np.zeros(0) if name == "_reconstruct" else np.float64(0)).__reduce__()[0]
        return super().find_class(module, name)


def repack(source: Path, checksum: str, target: Path) -> None:
    """Write a pickled list of episodes, each a dict of arrays, as an npz file with one row a step."""
    content = source.read_bytes()
    if hashlib.sha256(content).hexdigest() != checksum:
        raise ValueError(f"{source} does not have the published checksum; `pidm data fetch` mends it")
    episodes = _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
    arrays: dict[str, Any] = {
        key: np.concatenate([e[key] for e in episodes], dtype=np.float32) for key in KEYS
    }
    np.savez(target, episode_ends=np.cumsum([len(e["actions"]) for e in episodes]), **arrays)
