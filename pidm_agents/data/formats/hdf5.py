"""HDF5 files: a group an episode, or named arrays with one row a step."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.alignment import named_leaves
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats import grouped, h5, origin, padding
from pidm_agents.data.formats.arrays import OBSERVATIONS, LazyArrays
from pidm_agents.data.formats.encoded import Decoder
from pidm_agents.data.formats.flat import read_flat
from pidm_agents.data.formats.h5 import datasets, open_hdf5
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import (
    END_FLAGS,
    Selection,
    is_usual,
    listed,
    matching,
    split_names,
    usual_names,
)
from pidm_agents.data.formats.video import ImageSize
from pidm_agents.data.trees import Tree
from pidm_envs.extras import require

_GYM = 2  # among robomimic's types of environment
_GYM_KEY = "flat"  # the one observation key that robomimic gives such an environment


def read_hdf5(
    path: Path,
    budget: Budget,
    *,
    mask: str | None = None,
    sparse: bool = False,
    image_size: ImageSize = None,
    bgr: bool | None = None,
    **options: Any,
) -> Demonstrations:
    """`mask` names one of robomimic's lists of demonstrations, such as ``train``. See also `read_flat`."""
    wanted = Selection(**options)
    with open_hdf5(path) as file:
        if bgr is None:  # ALOHA's recorder hands its frames to OpenCV as they are, and leaves these marks
            bgr = "compress_len" in file or bool(np.any(file.attrs.get("compress", False)))
        groups = grouped.robomimic_groups(file)
        if not groups and not _is_flat(file, split_names(wanted.observations)):
            named = split_names(wanted.observations) + split_names(wanted.actions)
            groups = grouped.numbered_groups(file, named)
        if groups:
            if unused := [option for option in ("episode", "episode_length") if option in options]:
                raise ValueError(f"{path} has a group for each episode; drop {', '.join(unused)}")
            reader = grouped.GroupReader(path, budget, Decoder(budget, image_size, bgr), sparse)
            return reader.read(file, groups, mask, wanted)
        if mask is not None:
            raise ValueError(f"{path} has no data/demo_N groups, so mask= does not apply")
        found = datasets(file)

        def read(key: str) -> np.ndarray:
            is_flag = is_usual(key, f"{END_FLAGS}|{padding.MARKS}")
            h5.reserve(found[key], path, budget, sparse=sparse, flags=is_flag)
            return h5.values(found[key], path)

        arrays = LazyArrays(list(found), read)
        return read_flat(arrays, path, budget, sparse=sparse, image_size=image_size, bgr=bgr, **options)


def _is_flat(file: Any, observations: list[str]) -> bool:
    """Whether the observations are found from the top of the file."""
    if not observations:
        return bool(usual_names(file, OBSERVATIONS))
    first = observations[0]
    return bool(matching(list(datasets(file) if re.search(r"[/*?]", first) else file), first))


def write_hdf5(demos: Demonstrations, path: Path) -> list[str]:
    """Write robomimic's layout. Returns notes on what changed form."""
    h5py = require("h5py", "hdf5", "writing HDF5 files")
    first = demos[0].observations
    kind = _GYM if isinstance(first, np.ndarray) else None  # none of robomimic's would give these keys
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        env_args = json.dumps({"env_name": demos.env_id or "", "type": kind, "env_kwargs": {}})
        data.attrs.update({"total": demos.steps, "env_args": env_args, origin.KEY: origin.describe(demos)})
        for number, episode in enumerate(demos):
            group, steps = data.create_group(f"demo_{number}"), len(episode)
            if not steps:
                raise ValueError(f"{episode.name} has one observation and no step; write npz instead")
            group.attrs["num_samples"] = steps
            for key, values in _keyed(episode.observations).items():
                group[f"obs/{key}"] = values[:steps]
                if len(values) > steps:
                    group[f"next_obs/{key}"] = values[1:]
            if episode.actions is not None:
                group["actions"] = episode.actions.reshape(steps, -1)  # robomimic needs two axes
            group["rewards"] = np.zeros(steps) if episode.rewards is None else episode.rewards
            group["dones"] = (np.arange(steps) == steps - 1) * int(episode.terminated)
    notes = []
    if isinstance(first, np.ndarray) != (len(_keyed(first)) == 1) or _has_tuple(first):
        notes.append(f"the parts of an observation became the keys {listed(_keyed(first))}")
    return notes + origin.filler_notes(demos)


def _has_tuple(tree: Tree) -> bool:
    return isinstance(tree, tuple) or (isinstance(tree, Mapping) and any(map(_has_tuple, tree.values())))


def _keyed(tree: Tree) -> dict[str, np.ndarray]:
    """The leaves by their HDF5 paths."""
    return {path or _GYM_KEY: leaf for path, leaf in named_leaves(tree)}
