"""Minari datasets."""

import inspect
import json
import os
import re
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from pidm_agents.base.messages import counted
from pidm_agents.data import repair, trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.env_options import storable_options
from pidm_agents.data.episode import sliced
from pidm_agents.data.files import copy_permissions
from pidm_agents.data.formats import origin
from pidm_agents.data.formats.damage import MALFORMED, decoding
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.minari_storage import arrow_episodes, hdf5_episodes
from pidm_agents.data.formats.names import Choice, choose, listed
from pidm_agents.data.spaces import categories, check_ids, parts, row_width, to_rows
from pidm_agents.data.trees import Tree
from pidm_envs.extras import require

DATASET_ID = re.compile(r"(\w[-\w]+/)*[-\w]+-v\d+")
_STORAGES = {"hdf5": hdf5_episodes, "arrow": arrow_episodes, "parquet": arrow_episodes}


def minari_root() -> Path:
    """Where Minari keeps the datasets that it knows by id."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def read_minari(path: Path, budget: Budget, *, observations: Choice = None) -> Demonstrations:
    """`observations` picks keys of a `Dict` space. The dataset's environment is never made."""
    serialization = require("minari.serialization", "minari", "reading Minari datasets")
    data = path / "data" if (path / "data").is_dir() else path
    with decoding(path, "a Minari dataset", OSError, AssertionError, *MALFORMED):
        metadata = json.loads((data / "metadata.json").read_bytes())
        count, steps = int(metadata["total_episodes"]), int(metadata["total_steps"])
        env_id = json.loads(metadata.get("env_spec") or "{}").get("id")
        read = _STORAGES[metadata["data_format"]]
        wanted = {
            f"{key}s": serialization.deserialize_space(metadata[f"{key}_space"])
            for key in ("observation", "action")
            if f"{key}_space" in metadata
        }
    if len(wanted) < 2:
        raise ValueError(
            f"{path} does not store its spaces, so Minari would run code that it names; "
            "if you trust it, save it again with a current Minari"
        )
    budget.take_episodes(count, path)
    space, keys = wanted["observations"], None
    if observations is not None:
        available = list(space.spaces) if isinstance(space, spaces.Dict) else []
        keys = choose(available, observations, "", "observations", path)
        wanted["observations"] = {key: space[key] for key in keys}
        space = spaces.Tuple([space[key] for key in keys])
    try:
        width = row_width(space) + row_width(wanted["actions"])
    except TypeError as error:
        raise ValueError(f"{path}: {error}; observations= picks keys of a Dict") from error
    budget.check(steps * width, path)

    episodes = []
    with decoding(path, "a Minari dataset", OSError, KeyError, AttributeError):
        for number, stored in enumerate(read(data, count, wanted, budget)):
            seen, actions, name = stored["observations"], stored["actions"], f"{path}, episode {number}"
            if keys is not None and len(keys) == 1:
                seen = seen[keys[0]]
            if isinstance(actions, Mapping | tuple):
                actions = repair.flatten(Demonstrations([Episode(actions, name=name)]))[0].observations
            terminated = bool(np.any(stored["terminations"][-1:]))
            episodes.append(Episode(seen, actions, stored["rewards"], terminated, name))
            if number == 0:  # only now are the stored types known, which may be narrower than the spaces'
                row = sum(leaf[0].nbytes for _, leaf in trees.leaves((seen, stored["actions"])))
                budget.check((steps - len(episodes[0])) * row, path)
    if not episodes:
        raise ValueError(f"{path} has no episodes; record some first")
    demos = Demonstrations(episodes, env_id)
    if demos.steps < steps:
        message = f"{path} says that it has {steps:,} steps, but holds {demos.steps:,}; the rest are missing"
        warnings.warn(message, stacklevel=2)
    return origin.restore(demos, metadata.get(origin.KEY), path)


def save_minari(demos: Demonstrations, target: Path, env: gym.Env | None, allow_loss: bool) -> list[str]:
    """Write any episodes. Dropping a last action whose outcome was not recorded takes `allow_loss`."""
    if target.exists() and not (
        (target / "data/metadata.json").exists() and len(list(target.iterdir())) == 1
    ):
        raise FileExistsError(f"{target} holds more than a Minari dataset; choose another name")
    notes = []
    if open_ended := sum(len(episode) == trees.length(episode.observations) for episode in demos):
        episodes = counted(open_ended, "episode")
        loss = f"Minari needs an observation after each action; the last is missing from {episodes}"
        if not allow_loss:
            raise ValueError(f"{loss}; pass --allow-loss to drop their last actions, or write npz")
        notes.append(f"{loss}, so their last actions were dropped")
    closed = replace(demos, episodes=[_with_outcomes(episode) for episode in demos])
    return notes + _write(closed, target, _dataset_id(target), env)


def _with_outcomes(episode: Episode) -> Episode:
    """The steps whose outcome was recorded."""
    steps = trees.length(episode.observations) - 1
    if episode.actions is None or not steps:
        raise ValueError(
            f"{episode.name} has no action with an outcome, which Minari needs; write npz instead"
        )
    return sliced(episode, slice(steps), slice(None))


def _dataset_id(folder: Path) -> str:
    root = minari_root().resolve()
    name = folder.relative_to(root).as_posix() if folder.is_relative_to(root) else folder.name
    return name if DATASET_ID.fullmatch(name) else "demonstrations-v0"


def _write(demos: Demonstrations, folder: Path, dataset_id: str, env: gym.Env | None) -> list[str]:
    """Write episodes that all have actions and a final observation. Returns notes on what was filled in."""
    minari = require("minari", "minari", "writing Minari datasets")
    storages = require("minari.dataset.minari_storage", "minari", "writing Minari datasets")
    buffers = require("minari.data_collector.episode_buffer", "minari", "writing Minari datasets")
    notes = []
    if env is None:
        firsts = [trees.take(observations, slice(1)) for observations in demos.observations]
        seen_space = _space_of(trees.map_leaves(lambda *leaves: np.concatenate(leaves), *firsts))
        action_space = _action_space_of(demos)
        notes.append(
            f"no environment was named, so the spaces come from the data; the actions are {action_space}"
        )
    else:
        seen_space, action_space = env.observation_space, env.action_space
    notes += origin.filler_notes(demos)

    # Minari 0.5.3, the last for Python 3.10, stores any table of uint8 as JPEG.
    has_switch = "jpeg_encoding" in inspect.signature(storages.MinariStorage.new).parameters
    lossless = {"jpeg_encoding": False} if has_switch else {}
    if not has_switch and any(map(_is_image, parts(seen_space))):
        raise ValueError(
            f"Minari {minari.__version__} would blur these images as JPEG; "
            "write npz or HDF5, or install Minari 0.5.4, which needs Python 3.11"
        )

    def stored(space: spaces.Space, batch: Tree, what: str) -> Tree:
        return trees.map_leaves(
            lambda leaf: leaf if has_switch or leaf.dtype != np.uint8 else leaf.astype(np.int16),
            _in_form(space, batch, what),
        )

    def buffer(episode: Episode) -> Any:
        last = np.arange(len(episode)) == len(episode) - 1
        return buffers.EpisodeBuffer(
            observations=stored(seen_space, episode.observations, f"{episode.name}: its observations"),
            actions=stored(action_space, episode.actions, f"{episode.name}: its actions"),
            rewards=np.zeros(len(episode)) if episode.rewards is None else episode.rewards,
            terminations=last & episode.terminated,
            truncations=last & (not episode.terminated),
            infos={},
        )

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        spec = None if env is None or env.spec is None else _shareable(env.spec, notes)
        storage = storages.MinariStorage.new(new / "data", seen_space, action_space, spec, **lossless)
        storage.update_metadata(
            {
                "dataset_id": dataset_id,
                "minari_version": minari.__version__,
                origin.KEY: origin.describe(demos),
            }
        )
        storage.update_episodes(map(buffer, demos))
        if folder.exists():
            copy_permissions(folder, new)
            folder.rename(Path(scratch, "old"))
        new.rename(folder)
    return notes


def _shareable(spec: EnvSpec, notes: list[str]) -> EnvSpec:
    """`spec` without the options of its environment and wrappers that may be paths or passwords."""
    usual = gym.registry[spec.id].kwargs if spec.id in gym.registry else {}
    given = {key: value for key, value in spec.kwargs.items() if repr(value) != repr(usual.get(key))}
    private = given.keys() - storable_options(spec.id, given).keys()
    kwargs = {key: value for key, value in spec.kwargs.items() if key not in private}
    wrappers = []
    for wrapper in spec.additional_wrappers:
        kept = wrapper.kwargs and storable_options(None, wrapper.kwargs)
        private |= {*(wrapper.kwargs or ())} - {*(kept or ())}
        wrappers.append(replace(wrapper, kwargs=kept))
    if private:
        notes.append(f"the environment's options {listed(sorted(private))} may be private, and were left out")
    return replace(spec, kwargs=kwargs, additional_wrappers=tuple(wrappers))


def _is_image(space: Any) -> bool:
    return space.dtype == np.uint8 and len(space.shape) > 1 and min(space.shape[:2]) >= 32


def _space_of(tree: Tree) -> spaces.Space:
    """The widest space of a batch's form and dtypes."""
    if isinstance(tree, Mapping):
        return spaces.Dict({key: _space_of(child) for key, child in tree.items()})
    if isinstance(tree, tuple):
        return spaces.Tuple([_space_of(child) for child in tree])
    if tree.dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, tree.shape[1:], tree.dtype.type)
    dtype = np.dtype(np.int8) if tree.dtype.kind == "b" else tree.dtype
    return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, tree.shape[1:], dtype.type)


def _action_space_of(demos: Demonstrations) -> spaces.Space:
    arrays = [actions for actions in demos.actions if actions is not None]
    joined = np.concatenate([actions.reshape(-1, *arrays[0].shape[1:]) for actions in arrays])
    if joined.ndim == 1 and joined.dtype.kind in "iu":
        first = min(int(joined.min()), 0)
        return spaces.Discrete(int(joined.max()) - first + 1, start=first)
    return _space_of(joined)


def _in_form(space: spaces.Space, batch: Tree, what: str) -> Tree:
    """`batch` with the structure, shapes and dtypes of `space`. Floats keep their own precision."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = dict(space.spaces) if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
        if isinstance(batch, np.ndarray):  # rows, as a table gives them
            to_rows(space, batch, what)
            cuts = np.cumsum([row_width(child) for child in children.values()])[:-1]
            batch = dict(zip(children, np.split(batch.reshape(len(batch), -1), cuts, axis=1), strict=True))
        elif (keys := set(batch if isinstance(batch, Mapping) else range(len(batch)))) != set(children):
            raise ValueError(f"{what} have the parts {sorted(keys)}, but the space has {sorted(children)}")
        formed = {key: _in_form(child, batch[key], f"{what}[{key!r}]") for key, child in children.items()}
        return formed if isinstance(space, spaces.Dict) else tuple(formed.values())
    check_ids(to_rows(space, batch, what), *categories(space), what)
    values = batch.reshape(len(batch), *(space.shape or ()))
    cast = values.astype(space.dtype)
    return cast if np.array_equal(cast, values) else values
