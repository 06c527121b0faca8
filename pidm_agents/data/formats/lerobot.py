"""The parquet files of a LeRobot dataset (versions 2 and 3), or any parquet table of steps."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import natural_key, numbered
from pidm_agents.data.formats.sheet import Sheet, assign_columns, to_demonstrations
from pidm_envs.extras import require


def read_lerobot(path: Path, budget: Budget, **options: Any) -> Demonstrations:
    """Read only the chosen columns, so images and videos cost nothing. See `assign_columns`."""
    arrow = require("pyarrow", "lerobot", "reading parquet files")
    parquet = require("pyarrow.parquet", "lerobot", "reading parquet files")
    files = [path]
    if path.is_dir():
        found = (path / "data" if (path / "data").is_dir() else path).rglob("[!.]*.parquet")
        if not (files := sorted(found, key=natural_key)):
            raise ValueError(f"{path} holds no parquet files; download the dataset's data folder too")
    file = files[0]
    try:
        columns = assign_columns(parquet.read_schema(file).names, path, **options)
        wanted = list(dict.fromkeys([*columns.numeric, *columns.ids]))
        for file in files:
            budget.take_bytes(_claimed_bytes(parquet.read_metadata(file), wanted), file)
        parts: dict[str, list[np.ndarray]] = {name: [] for name in wanted}
        for file in files:
            with parquet.ParquetFile(file) as opened:
                if missing := set(wanted) - set(opened.schema_arrow.names):
                    raise ValueError(f"{file} lacks the column {min(missing)!r} that {files[0]} has")
                for batch in opened.iter_batches(columns=wanted):
                    for name in wanted:
                        parts[name].append(_array(arrow, batch[name], name, name in columns.numeric, file))
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"{file} is cut off, or is not a parquet file; copy or save it again") from error
    for name, arrays in parts.items():
        if len(widths := {array.shape[1:] for array in arrays}) > 1:
            raise ValueError(f"{path}: column {name!r} has rows of shapes {sorted(widths)}; give it one")
    values = {name: np.concatenate(parts.pop(name) or [np.empty(0)]) for name in wanted}
    demos = to_demonstrations(Sheet(path, values, np.arange(len(values[wanted[0]])), "row"), columns, budget)
    names: list[str] = []
    for key in columns.observations:
        own, width = _declared_names(path, key), values[key][0].size
        distinct = len(own) == len(set(own) - set(names)) == width > 1
        names += own if distinct else numbered(key, width)
    return replace(demos, observation_names=names)


def _declared_names(path: Path, key: str) -> list[str]:
    """What ``meta/info.json`` calls the numbers of a feature: in a list, nested lists or a table of lists."""

    def flat(names: Any) -> list[str]:
        if isinstance(names, dict | list):
            return [
                name for part in (names.values() if isinstance(names, dict) else names) for name in flat(part)
            ]
        return [names] if isinstance(names, str) else []

    try:
        return flat(json.loads((path / "meta/info.json").read_bytes())["features"][key]["names"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return []  # the numbers are whole without them


def _claimed_bytes(metadata: Any, wanted: list[str]) -> int:
    prefixes = tuple(f"{name}." for name in wanted)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(i) for group in groups for i in range(group.num_columns))
    return sum(
        max(chunk.total_uncompressed_size, chunk.num_values * (4 if chunk.physical_type == "FLOAT" else 8))
        for chunk in chunks
        if f"{chunk.path_in_schema}.".startswith(prefixes)
    )


def _array(arrow: Any, column: Any, name: str, numeric: bool, file: Path) -> np.ndarray:
    """A column as (rows,), or a column of lists as (rows, width)."""
    rows = len(column)
    if isinstance(column, arrow.ExtensionArray):
        column = column.storage
    while isinstance(column, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
        if column.null_count or np.ptp(column.value_lengths().to_numpy()):
            raise ValueError(
                f"{file}: the lists in column {name!r} differ in length; give every row one width"
            )
        column = column.flatten()
    values = column.to_numpy(zero_copy_only=False)
    if numeric and (values.dtype.kind not in "biuf" or not len(values)):
        raise ValueError(f"{file}: column {name!r} does not hold numbers; name columns that do")
    return values if len(values) == rows else values.reshape(rows, -1)
