"""Our own npz file.

Version 1 holds, with no pickles:

``pidm``
    A JSON string: ``version``, ``env_id``, ``task``, ``source``, ``robot`` and ``groups``.
    A group is a set of
    episodes whose arrays have the same dtypes and widths. It names the arrays that hold its
    ``observations``, ``actions`` and ``rewards``, one episode after another. Where columns have names,
    ``observation_names`` and ``action_names`` list them.
``episodes``
    One row an episode: its group, its numbers of observations, actions and rewards, and 1 if it
    terminated.
"""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from pidm_agents.data import frames, trees
from pidm_agents.data.episode import Episode
from pidm_agents.data.files import FileKind, StrPath, atomic_write
from pidm_agents.data.trees import Tree

VERSION = 1
HEADER = "pidm"
METADATA = ("env_id", "task", "source", "observation_names", "action_names", "robot")  # of `Demonstrations`
_FIELDS = ("observations", "actions", "rewards")


def _has_header(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{HEADER}.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False


KIND = FileKind("an npz file of pidm's demonstrations", _has_header)


def write(path: StrPath, episodes: Sequence[Episode], metadata: Mapping[str, Any]) -> None:
    """Write to exactly `path`. A failure leaves the old file whole."""
    groups: dict[str, tuple[int, list[Episode]]] = {}
    table = []
    for episode in episodes:
        fields = [getattr(episode, field) for field in _FIELDS]
        form = str(
            [f is not None and [(a.dtype.str, a.shape[1:]) for _, a in trees.leaves(f)] for f in fields]
        )
        number, members = groups.setdefault(form, (len(groups), []))
        members.append(episode)
        table.append([number, *(0 if f is None else trees.length(f) for f in fields), episode.terminated])

    arrays: dict[str, Any] = {"episodes": [np.array(table, dtype=np.int64)]}
    described = [
        {
            field: _pack(
                [getattr(e, field) for e in members], f"{field}.{number}" if number else field, arrays
            )
            for field in _FIELDS
        }
        for number, members in groups.values()
    ]
    arrays[HEADER] = [np.array(json.dumps({"version": VERSION, **metadata, "groups": described}))]
    with atomic_write(path, KIND) as temporary, temporary.open("wb") as file:
        _write_archive(file, arrays)


def _write_archive(file: IO[bytes], arrays: Mapping[str, Sequence[np.ndarray]]) -> None:
    """Write a compressed npz. Each of its arrays is given in parts, which are never joined in memory."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for key, (first, *others) in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                shape = (sum(map(len, [first, *others])), *first.shape[1:]) if others else first.shape
                header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                for part in (first, *others):
                    for piece in frames.pieces(np.atleast_1d(part)):
                        member.write(piece.tobytes())


def _pack(values: list[Tree], key: str, arrays: dict[str, Any]) -> Any:
    """Put the episodes' `values` in `arrays`, and describe the tree with keys at its leaves."""
    first = values[0]
    if first is None:
        return None
    if isinstance(first, Mapping):
        children = enumerate(first)
        return {"dict": [[k, _pack([v[k] for v in values], f"{key}_{i}", arrays)] for i, k in children]}
    if isinstance(first, tuple):
        return {"tuple": [_pack([v[i] for v in values], f"{key}_{i}", arrays) for i in range(len(first))]}
    arrays[key] = values
    return key


def _unpack(description: Any, arrays: Mapping[str, np.ndarray]) -> Tree:
    if description is None:
        return None
    if isinstance(description, str):
        return arrays[description]
    if "dict" in description:
        return {key: _unpack(child, arrays) for key, child in description["dict"]}
    return tuple(_unpack(child, arrays) for child in description["tuple"])


def read(arrays: Mapping[str, np.ndarray], path: Path) -> tuple[list[Episode], dict[str, Any]]:
    """The episodes and the metadata in an open archive that has our header."""
    damaged = f"{path} is damaged: its header does not describe its arrays; copy or save it again"
    try:
        header = json.loads(str(arrays[HEADER]))
        if header["version"] > VERSION:
            raise ValueError(
                f"{path} has format version {header['version']}, but this pidm reads up to {VERSION}; "
                "upgrade pidm"
            )
        table = arrays["episodes"]
        if table.shape[1:] != (5,) or table.dtype.kind != "i" or (table < 0).any():
            raise ValueError(damaged)
        groups = [[_unpack(group[field], arrays) for field in _FIELDS] for group in header["groups"]]
        starts = [[0] * len(_FIELDS) for _ in groups]
        episodes = []
        for index, (number, *counts, terminated) in enumerate(table.tolist()):
            observations, actions, rewards = (
                None if values is None else trees.take(values, slice(start, start + count))
                for values, start, count in zip(groups[number], starts[number], counts, strict=True)
            )
            starts[number] = [start + count for start, count in zip(starts[number], counts, strict=True)]
            episodes.append(Episode(observations, actions, rewards, terminated, f"{path}, episode {index}"))
        if starts != [[0 if v is None else trees.length(v) for v in group] for group in groups]:
            raise ValueError(damaged)
        return episodes, {field: header[field] for field in METADATA if field in header}
    except (KeyError, IndexError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(damaged) from error
