"""Reading a published set whose source is a pickle, without running what a pickle can name.

Only bytes with a pinned checksum are used. A user's own pickle is never read.
"""

import hashlib
import io
import pickle
import pickletools
from collections.abc import Mapping
from contextlib import suppress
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


def extract(source: Path, checksums: Mapping[str, str], target: Path) -> None:
    """As `repack`, where the float32 arrays are pinned and the file is not. It is only scanned."""
    found, arrays = {}, dict[str, Any]()
    with source.open("rb") as file, suppress(ValueError):  # what a damaged file lacks is named below
        for _, value, _ in pickletools.genops(file):
            if isinstance(value, bytes | bytearray):
                found[hashlib.sha256(value).hexdigest()] = value
    for name, checksum in checksums.items():
        if checksum not in found:
            raise ValueError(f"{source} lacks the published array {name}; delete it, and fetch it again")
        arrays.setdefault(name.partition("-")[0], []).append(np.frombuffer(found[checksum], "<f4"))
    ends = np.cumsum([len(rewards) for rewards in arrays["rewards"]])
    tables: dict[str, Any] = {key: np.concatenate(arrays[key]).reshape(ends[-1], -1) for key in KEYS}
    np.savez(target, episode_ends=ends, rewards=np.concatenate(arrays["rewards"]), **tables)
