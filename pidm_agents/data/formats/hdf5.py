"""HDF5 files: robomimic's ``data/demo_N/{obs/<key>, actions}``, or named arrays with one row a step."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.files import atomic_write
from pidm_agents.data.formats import origin
from pidm_agents.data.formats.flat import LazyArrays, join_columns, read_flat
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import Choice, choose, choose_one, listed, natural_key, select
from pidm_agents.data.trees import Tree
from pidm_envs.extras import require


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Open a file to read. Damage, wherever it is met, becomes one `ValueError`."""
    h5py = require("h5py", "hdf5", "reading HDF5 files")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except BlockingIOError as error:
        raise ValueError(f"{path} is open for writing in another program; close it there first") from error
    except (OSError, KeyError, RuntimeError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is cut off, or is not an HDF5 file; copy or save it again") from error


def datasets(group: Any, prefix: str = "") -> dict[str, Any]:
    """Every dataset below `group`, by its path. Nothing is read."""
    found: dict[str, Any] = {}
    for key, node in group.items():
        if isinstance(node, Mapping):
            found |= datasets(node, f"{prefix}{key}/")
        elif getattr(node, "shape", None) is not None:
            found[prefix + key] = node
    return found


def claim(dataset: Any, path: Path, budget: Budget) -> None:
    """Count a dataset before it is read."""
    where = f"{path}, key {dataset.name!r},"
    budget.take_array(dataset.shape, dataset.dtype, where)
    if dataset.size and not dataset.is_virtual and not dataset.id.get_storage_size():
        raise ValueError(f"{where} claims the shape {dataset.shape} but was never written; save it again")


def read_hdf5(path: Path, budget: Budget, *, mask: str | None = None, **options: Any) -> Demonstrations:
    """`mask` names one of robomimic's lists of demonstrations, such as ``train``."""
    with open_hdf5(path) as file:
        data = file.get("data")
        if isinstance(data, Mapping) and any(key.startswith("demo") for key in data):
            return _read_robomimic(file, path, budget, mask, **options)
        if mask is not None:
            raise ValueError(f"{path} has no data/demo_N groups, so mask= does not apply")
        found = datasets(file)

        def read(key: str) -> np.ndarray:
            claim(found[key], path, budget)
            return np.asarray(found[key][()])

        return read_flat(LazyArrays(list(found), read), path, budget, **options)


def _read_robomimic(
    file: Any,
    path: Path,
    budget: Budget,
    mask: str | None,
    *,
    observations: Choice = None,
    actions: Choice = None,
    rewards: Choice = None,
    done: Choice = None,
    **unused: Any,
) -> Demonstrations:
    if unused:
        raise ValueError(f"{path} has a group for each episode; drop {', '.join(unused)}")
    demos = [key for key in file["data"] if key.startswith("demo")]
    if mask is not None:
        masks = file.get("mask", {})
        listing = masks[select(list(masks), mask, "mask", path)[0]]
        claim(listing, path, budget)
        demos = list(listing.asstr()[()])
    budget.take_episodes(len(demos), path)
    plans = {}
    for demo in sorted(demos, key=natural_key):  # every size is counted before anything is read
        where = f"{path}, {demo}"
        found = datasets(file["data"][demo])
        keys = list(found)
        inner = {key.removeprefix("obs/"): key for key in keys if key.split("/")[0] == "obs"}
        outer = {key: key for key in keys if "/" not in key and observations is not None}
        seen = {
            name: (outer | inner)[name]
            for name in choose([*inner, *(outer.keys() - inner)], observations, ".*", "observations", where)
        }
        if not seen:
            raise ValueError(
                f"{where} has no obs group, but {listed(keys)}; name one, as in observations=states"
            )
        taken = choose(keys, actions, "actions", "actions", where)
        extras = (
            choose_one(keys, rewards, "rewards", "rewards", where),
            choose_one(keys, done, "dones", "done", where),
        )
        for key in filter(None, [*seen.values(), *taken, *extras]):
            claim(found[key], path, budget)
        plans[demo] = seen, taken, *extras
    episodes = [_read_demo(file["data"][demo], f"{path}, {demo}", *plan) for demo, plan in plans.items()]
    return origin.restore(Demonstrations(episodes), file["data"].attrs.get(origin.KEY), path)


def _read_demo(
    group: Any, name: str, seen: dict[str, str], taken: list[str], reward: str | None, done: str | None
) -> Episode:
    """One observation key gives a plain array, and several a dict. ``next_obs`` gives the final one."""
    parts = {part: np.atleast_1d(group[key][()]) for part, key in seen.items()}
    actions = join_columns({key: np.atleast_1d(group[key][()]) for key in taken}, name)
    if all(
        len(parts[part]) == len(parts[part] if actions is None else actions) > 0
        and getattr(group.get(f"next_{key}"), "shape", None) == parts[part].shape
        for part, key in seen.items()
    ):
        parts = {part: np.concatenate([parts[part], group[f"next_{key}"][-1:]]) for part, key in seen.items()}
    observations: Tree = {}
    for part, values in parts.items():
        *parents, last = part.split("/")
        branch = observations
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = values
    if len(parts) == 1:
        (observations,) = parts.values()
    terminated = done is not None and bool(np.ravel(group[done][()])[-1:].any())
    return Episode(observations, actions, None if reward is None else group[reward][()], terminated, name)


def write_hdf5(demos: Demonstrations, path: Path) -> list[str]:
    """Write robomimic's layout. Returns notes on what changed form."""
    h5py = require("h5py", "hdf5", "writing HDF5 files")
    with atomic_write(path) as temporary, h5py.File(temporary, "w") as file:
        data = file.create_group("data")
        data.attrs.update({"total": demos.steps, origin.KEY: origin.describe(demos)})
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
                group["actions"] = episode.actions
            group["rewards"] = np.zeros(steps) if episode.rewards is None else episode.rewards
            group["dones"] = (np.arange(steps) == steps - 1) * int(episode.terminated)
    first = demos[0].observations
    notes = []
    if isinstance(first, np.ndarray) != (len(_keyed(first)) == 1) or _has_tuple(first):
        notes.append(f"the parts of an observation became the keys {listed(_keyed(first))}")
    if any(episode.rewards is None for episode in demos):
        notes.append("episodes without rewards got zeros, which pidm leaves out when it reads them")
    return notes


def _has_tuple(tree: Tree) -> bool:
    return isinstance(tree, tuple) or (isinstance(tree, Mapping) and any(map(_has_tuple, tree.values())))


def _keyed(tree: Tree, prefix: str = "") -> dict[str, np.ndarray]:
    """The leaves by their HDF5 paths."""
    if isinstance(tree, np.ndarray):
        return {prefix.rstrip("/") or "state": tree}
    children = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    return {path: leaf for key, child in children for path, leaf in _keyed(child, f"{prefix}{key}/").items()}
