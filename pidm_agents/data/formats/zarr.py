"""Zarr folders in Diffusion Policy's layout: ``data/<key>`` and ``meta/episode_ends``."""

import json
import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats.archive import PICKLE_ADVICE
from pidm_agents.data.formats.arrays import LazyArrays
from pidm_agents.data.formats.damage import decoding
from pidm_agents.data.formats.flat import read_flat
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import END_FLAGS, EPISODE, FIRST, REWARD
from pidm_agents.data.formats.padding import MARKS
from pidm_envs.extras import require

_OFTEN_ZERO = re.compile(f"{REWARD}|{END_FLAGS}|{EPISODE}|{FIRST}|episode_starts|{MARKS}")


def read_zarr(path: Path, budget: Budget, *, sparse: bool = False, **options: Any) -> Demonstrations:
    """Zarr reads a missing chunk as zeros, which hides a broken copy; `sparse` accepts that."""
    zarr = require("zarr", "zarr", "reading zarr folders")
    if not path.is_dir():
        raise ValueError(f"{path} is a file, but a zarr store is a folder; unpack it first")
    found = _arrays(path)

    def read(key: str) -> np.ndarray:
        folder, metadata = found[key]
        where = f"{path}, key {key!r},"
        codecs = json.dumps([metadata.get(field) for field in ("filters", "compressor", "codecs")])
        if "pickle" in codecs.lower():
            raise ValueError(f"{where} holds pickled objects; {PICKLE_ADVICE}")
        if metadata.get("zarr_format") == 3 and zarr.__version__.startswith("2."):
            raise ValueError(f"{path} is in zarr's format 3; upgrade with: pip install 'zarr>=3'")
        if absent := [
            name for name in re.findall(r'"(?:id|name)": "(.*?)"', codecs) if not _is_codec(name, metadata)
        ]:
            raise ValueError(
                f"{where} needs the codec {absent[0]!r}, which is not installed; install its package "
                "and register it before loading, or name other keys, as in observations=state"
            )
        with decoding(where, "a zarr array", Exception):  # each version and codec has errors of its own
            array = zarr.open_array(str(folder), mode="r")
        budget.take_array(array.shape, array.dtype, where)
        block = getattr(array, "shards", None) or array.chunks
        budget.check(math.prod(block) * array.dtype.itemsize, where)
        needed = math.prod(-(-size // max(step, 1)) for size, step in zip(array.shape, block, strict=True))
        stored = sum(bool(re.fullmatch(r"c|(c\.)?[\d.]+", f)) for *_, files in os.walk(folder) for f in files)
        if stored < needed and not sparse and (needed > 1e5 or not _OFTEN_ZERO.fullmatch(key)):
            raise ValueError(
                f"{where} has only {stored:,} of its {needed:,} chunks; copy it again, "
                "or pass sparse=true if the missing ones really are all zero"
            )
        with decoding(where, "a zarr array", Exception):
            return np.asarray(array[...])

    return read_flat(LazyArrays(list(found), read), path, budget, sparse=sparse, **options)


def _is_codec(name: str, metadata: dict[str, Any]) -> bool:
    """Whether zarr finds a codec of this name."""
    if metadata.get("zarr_format") == 3:
        from zarr.registry import get_codec_class

        try:
            return bool(get_codec_class(name))
        except (KeyError, ValueError, ImportError):
            return False
    from numcodecs import registry

    return name in registry.codec_registry or name in registry.entries


def _arrays(path: Path) -> dict[str, tuple[Path, dict[str, Any]]]:
    """Each array's folder and metadata, by its path less ``data/`` or ``meta/``. No codec is loaded."""
    found = {}
    for name, folders, files in os.walk(path):
        folder = Path(name)
        folders.sort()
        for file in {".zarray", "zarr.json"}.intersection(files):
            with decoding(folder / file, "zarr's metadata", ValueError, TypeError):
                metadata = dict(json.loads((folder / file).read_bytes()))
            if metadata.get("node_type") != "group":
                if len({".zarray", "zarr.json"}.intersection(files)) > 1:
                    raise ValueError(f"{folder} has both .zarray and zarr.json; remove the stale one")
                found[re.sub(r"^(data|meta)/", "", folder.relative_to(path).as_posix())] = folder, metadata
                folders.clear()
    return found
