"""The episodes in Minari's HDF5, Arrow and parquet storages.

Minari's own reader decodes every key and all infos, and takes each Arrow batch of 32,768 rows for an episode.
"""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from pidm_agents.data import trees
from pidm_agents.data.formats import arrow_tables, h5
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import natural_key
from pidm_agents.data.trees import Tree

_IN_ORDER = 131_072  # rows: Minari writes a longer table from several threads, which may swap its blocks

Spaces = Mapping[str, Any]
"""The space of ``observations`` and of ``actions``. A plain dict holds some keys of a `Dict`."""


def hdf5_episodes(data: Path, count: int, wanted: Spaces, budget: Budget) -> Iterator[dict[str, Tree]]:
    """Each episode's observations, actions, rewards and terminations."""
    path = data / "main_data.hdf5"
    if not path.exists():
        raise ValueError(f"{path} is missing; copy the whole dataset")

    def leaf(dataset: Any, space: Any) -> np.ndarray:
        if space is None or len(space.shape) < 2 or dataset.shape[1:] == space.shape or dataset.ndim > 2:
            h5.reserve(dataset, path, budget)
            return h5.values(dataset, path)
        budget.check(dataset.nbytes, path)
        return _frames(h5.values(dataset, path), space, path, budget)

    with h5.open_hdf5(path) as file:
        for number in range(count):
            if (group := file.get(f"episode_{number}")) is None:
                raise _missing(path, number, count)
            yield {
                key: _walk(group[key], wanted.get(key), "_index_{}", lambda node, name: node[name], leaf)
                for key in (*wanted, "rewards", "terminations")
            }


def arrow_episodes(data: Path, count: int, wanted: Spaces, budget: Budget) -> Iterator[dict[str, Tree]]:
    """The same, from a folder an episode. A table has a row an observation, and pads the other columns."""
    columns = [*wanted, "rewards", "terminations"]
    seen = wanted["observations"]
    fields = [*(f"observations.{key}" for key in seen), *columns[1:]] if isinstance(seen, dict) else columns

    def leaf(values: Any, space: Any) -> np.ndarray:
        if str(values.type) == "binary":
            return _frames(values.to_pylist(), space, folder, budget)
        array = arrow_tables.to_tree(values, f"{folder}: its values", budget)
        if space is not None and array[:1].size != np.prod(space.shape):
            raise ValueError(f"{folder} holds values that do not fit its space {space}; save it again")
        return array if space is None else array.reshape(len(array), *space.shape)

    for number in range(count):
        folder = data / str(number)
        files = sorted((f for f in folder.glob("[!._]*") if f.name != "metadata.json"), key=natural_key)
        parts = [
            {
                key: _walk(batch[key], wanted.get(key), "{}", lambda node, name: node.field(name), leaf)
                for key in columns
            }
            for file in files
            for batch in arrow_tables.Table(file).read_fields(fields, budget)
        ]
        if not parts:
            raise _missing(data, number, count)
        whole = trees.map_leaves(lambda *leaves: np.concatenate(leaves), *parts) if parts[1:] else parts[0]
        if len(whole["rewards"]) > _IN_ORDER:
            doubt = f"{folder}: Minari may write the blocks of over {_IN_ORDER:,} steps out of order"
            if any(leaf[-1].any() for _, leaf in trees.leaves(tuple(whole[key] for key in columns[1:]))):
                raise ValueError(f"{doubt}, and did so here; record it again in its hdf5 format")
            warnings.warn(f"{doubt}; its hdf5 format is safe from that", stacklevel=2)
        yield {
            key: tree if key == "observations" else trees.take(tree, slice(-1)) for key, tree in whole.items()
        }


def _missing(path: Path, number: int, count: int) -> ValueError:
    return ValueError(
        f"{path} is cut off: episode {number} of its {count:,} is missing; copy or save it again"
    )


def _walk(
    node: Any, space: Any, index: str, child: Callable[[Any, str], Any], leaf: Callable[..., Any]
) -> Tree:
    """Stored values in the form of `space`. `index` spells the name of a `Tuple`'s part."""
    if isinstance(space, spaces.Tuple):
        return tuple(_walk(child(node, index.format(i)), s, index, child, leaf) for i, s in enumerate(space))
    if isinstance(space, Mapping):
        return {key: _walk(child(node, key), part, index, child, leaf) for key, part in space.items()}
    return leaf(node, space)


def _frames(encoded: Any, space: Any, path: Path, budget: Budget) -> np.ndarray:
    """Images that were stored as JPEG."""
    from PIL import Image

    budget.take_array((len(encoded), *space.shape), space.dtype, path)
    frames = np.empty((len(encoded), *space.shape), np.uint8)
    for frame, content in zip(frames, encoded, strict=True):
        with Image.open(io.BytesIO(bytes(content)), formats=["JPEG"]) as image:
            if image.size != space.shape[1::-1]:
                raise ValueError(f"{path} holds an image of {image.size}, but its space has {space.shape}")
            frame[...] = np.asarray(image).reshape(space.shape)
    return frames
