"""Which columns of a LeRobot dataset are its observations, cameras and actions, and their names."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pidm_agents.data.alignment import numbered
from pidm_agents.data.formats import names
from pidm_agents.data.formats.lerobot_meta import Metadata
from pidm_agents.data.formats.lerobot_tables import Tables
from pidm_agents.data.formats.names import Selection
from pidm_agents.data.formats.sheet import ACTIONS, OBSERVATIONS, Columns, assign_columns

_STATE = r"states?|observations?[./]states?"  # as openpi and some converters call it
_BOOKKEEPING = (
    r".*(index|timestamps?|_ids?|_is_pad(ded|ding)?)|(next\.|is_|annotation\.).*|rewards?|dones?|success"
)


def cameras_of(meta: Metadata, tables: Tables) -> dict[str, str]:
    """Each camera's storage: ``"image"`` for a file on each row of the table, or ``"video"``."""
    cameras = {}
    for name, kind in tables.types.items():
        fields = {kind.field(i).name for i in range(kind.num_fields)}
        if fields in ({"bytes", "path"}, {"path", "timestamp"}):
            cameras[name] = "image" if "bytes" in fields else "video"
    return cameras | {key: "video" for key, each in meta.features.items() if each.get("dtype") == "video"}


def choose_columns(meta: Metadata, tables: Tables, cameras: Sequence[str], wanted: Selection) -> Columns:
    """As `assign_columns`, with declared features before other columns. `cameras` can be observations."""
    observations, actions = wanted.observations, wanted.actions
    numeric = [name for name in _in_order(meta, tables) if name not in cameras]
    texts = [key for key, feature in meta.features.items() if feature.get("dtype") == "string"]
    candidates = [n for n in numeric if n not in texts and not re.fullmatch(_BOOKKEEPING, n)]

    def usual(pattern: str, role: str) -> list[str]:
        found = [name for name in names.choose(numeric, None, pattern, role, meta.path) if name not in texts]
        return [name for name in found if name in meta.features] or found

    header = [*numeric, *cameras]
    if actions is None:
        taken = usual(ACTIONS, "actions")
        if "action" in meta.features and "action" in taken and len(taken) > 1:
            warnings.warn(
                f"{meta.path} has {names.listed(taken)}, and only 'action' was read, as LeRobot does; "
                f"choose with actions=action or actions={','.join(taken)}",
                stacklevel=2,
            )
            taken = ["action"]
        if not (actions := taken or None):
            header = [name for name in header if not names.is_usual(name, ACTIONS)]
            _refuse_if_actions_are_named_otherwise(meta, candidates)
    if observations is None:
        acted = names.choose(header, actions, ACTIONS, "actions", meta.path)
        found = usual(OBSERVATIONS, "observations")
        if not found and (meta.features or cameras):
            found = usual(_STATE, "observations")
        observations = [name for name in found if name not in acted] or None
        unused = [name for name in candidates if name not in acted and "action" not in name.lower()]
        if not observations and (meta.features or cameras) and (unused or cameras):
            likely = [name for name in unused if "state" in name.lower()] or unused or [cameras[0]]
            raise ValueError(
                f"{meta.path} has no observation.state, but {names.listed([*unused, *cameras])}; "
                f"name what to read, as in observations={','.join(likely)}"
            )
    elif observations is not False and observations not in header:
        # A pattern takes cameras only if it fits nothing else, so that no video is decoded by accident.
        observations = [
            found
            for name in names.split_names(observations)
            for found in names.matching(numeric, name)
            or names.matching(cameras, name)
            or names.matching(cameras, f"*.{name}")
            or [name]
        ]
    columns = assign_columns(header, meta.path, replace(wanted, observations=observations, actions=actions))
    if misused := [name for name in replace(columns, observations=[]).numeric if name in cameras]:
        raise ValueError(f"{meta.path}: {misused[0]!r} is a camera, so it can only be an observation")
    return columns


def _refuse_if_actions_are_named_otherwise(meta: Metadata, columns: Sequence[str]) -> None:
    """Columns such as ``action.joints`` and ``action.pose`` may be alternatives, so the user must choose."""
    if likely := names.without_flags([name for name in columns if "action" in name.lower()], "actions"):
        raise ValueError(
            f"{meta.path} has no action column; name what to read, as in actions={','.join(likely)}, "
            "or pass actions=false to read observations alone"
        )


def _in_order(meta: Metadata, tables: Tables) -> list[str]:
    """The columns in the order of the metadata, and else of their names, with the state first.

    In a plain table of single numbers the order of the columns is that of the vector, as in a CSV file.
    """
    header, roles = tables.tables[0].schema.names, f"{OBSERVATIONS}|{ACTIONS}"
    vectors = any(kind.num_fields for name, kind in tables.types.items() if names.is_usual(name, roles))
    if meta.features or vectors or any(name.startswith("observation.") for name in header):
        header = sorted(header, key=lambda name: (name != "observation.state", names.natural_key(name)))
    # A declared state or action that the files lack is kept, so that reading it fails by its name.
    declared = [key for key in meta.features if key in header or names.is_usual(key, roles)]
    return [*declared, *(name for name in header if name not in declared)]


def as_declared(meta: Metadata, key: str, column: np.ndarray) -> np.ndarray:
    """A column in the type that the metadata declares, unless that would change a value."""
    feature = meta.features.get(key, {})
    shape, dtype = feature.get("shape", ()), feature.get("dtype", "")
    sized = isinstance(shape, list) and all(isinstance(size, int) and size > 0 for size in shape)
    if sized and len(column) and math.prod(shape) != column[0].size:
        warnings.warn(
            f"{meta.path}: {key!r} has a width of {column[0].size}, but its info.json gives the shape "
            f"{shape}; it was read as it is",
            stacklevel=2,
        )
    if dtype != column.dtype.name and re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", str(dtype)):
        with np.errstate(all="ignore"):
            if np.array_equal(declared := column.astype(dtype), column, equal_nan=True):
                return declared
    return column


def column_names(meta: Metadata, keys: Sequence[str], values: Mapping[str, np.ndarray]) -> list[str]:
    """The metadata's name for each column of some features, after its feature's where two would be alike."""
    found: list[str] = []
    for key in keys:
        own, width = meta.names(key), values[key][0].size
        if len(own) != len(set(own)) or len(own) != width or (width == 1 and key.endswith(own[0])):
            own = numbered(key, width)
        found += [f"{key}[{name}]" for name in own] if set(own) & set(found) else own
    return found
