"""Columns of parquet and Arrow files, read a batch at a time so that other rows and columns cost nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.formats.arrow_tables import (
    arrow_batches,
    column_chunks,
    is_parquet,
    open_table,
    schema_of,
)
from pidm_agents.data.formats.limits import Budget

Filter = tuple[str, np.ndarray] | None
"""A column, and the values in it of the rows to read."""


class Tables:
    """Files whose rows follow one another. `types` has the Arrow type of each of the first file's columns."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.header: list[str] = []
        self.types: dict[str, Any] = {}
        self._columns: dict[Path, set[str]] = {}
        self._footers: dict[Path, Any] = {}  # of the parquet files
        for file in files:
            with open_table(file) as opened:
                schema = schema_of(opened)
                if is_parquet(opened):
                    self._footers[file] = opened.metadata
            if not self._columns:
                self.header, self.types = schema.names, dict(zip(schema.names, schema.types, strict=True))
            self._columns[file] = set(schema.names)

    def shared(self, name: str) -> bool:
        """Whether every file has this column."""
        return all(name in columns for columns in self._columns.values())

    def read(
        self, wanted: Sequence[str], numeric: Sequence[str], budget: Budget, only: Filter = None
    ) -> dict[str, np.ndarray]:
        """Each column as (rows,), or as (rows, width) if it holds lists."""
        for file in self._columns:
            budget.take_bytes(self._claimed_bytes(file, wanted, only), file)
        parts: dict[str, list[np.ndarray]] = {name: [] for name in wanted}
        for file, batch in self.batches(wanted, only):
            for name in wanted:
                parts[name].append(_to_array(batch[name], name, name in numeric, file))
                if parts[name][-1].shape[1:] != parts[name][0].shape[1:]:
                    shapes = sorted(parts[name][i].shape[1:] for i in (0, -1))
                    raise ValueError(f"{file}: column {name!r} has rows of shapes {shapes}; give it one")
        return {name: np.concatenate(parts.pop(name) or [np.empty(0)]) for name in wanted}

    def batches(self, wanted: Sequence[str], only: Filter, size: int = 2**16) -> Iterator[tuple[Path, Any]]:
        """The rows that `read` gives, in its order, as Arrow's record batches."""
        needed = list(dict.fromkeys([*wanted, *(only[:1] if only else ())]))
        for file, columns in self._columns.items():
            if missing := set(needed) - columns:
                raise ValueError(f"{file} lacks the column {min(missing)!r} that the dataset should have")
            with open_table(file, self._footers.get(file)) as opened:
                if file in self._footers:
                    batches = opened.iter_batches(size, self._groups(file, only), needed, use_threads=False)
                else:
                    batches = arrow_batches(opened, needed)
                for batch in batches:
                    if only and len(batch):
                        batch = batch.filter(np.isin(_to_array(batch[only[0]], only[0], True, file), only[1]))
                    if len(batch):
                        yield file, batch

    def _groups(self, file: Path, only: Filter) -> list[int]:
        """The row groups of a parquet file that may hold a wanted row."""

        def may_hold(group: int, column: str, values: np.ndarray) -> bool:
            chunks = column_chunks(self._footers[file], group, [column])
            seen: Any = next((chunk.statistics for chunk in chunks), None)
            known = seen is not None and seen.has_min_max and isinstance(seen.min, int)
            return not known or bool(((seen.min <= values) & (values <= seen.max)).any())

        return [g for g in range(self._footers[file].num_row_groups) if not only or may_hold(g, *only)]

    def _claimed_bytes(self, file: Path, wanted: Sequence[str], only: Filter) -> int:
        """The size of the columns once decoded, from the file's metadata."""
        if file not in self._footers:
            with open_table(file) as opened:  # mapped, so no data is read
                return sum(batch.nbytes for batch in arrow_batches(opened, wanted))
        return sum(
            max(
                chunk.total_uncompressed_size, chunk.num_values * (4 if chunk.physical_type == "FLOAT" else 8)
            )
            for group in self._groups(file, only)
            for chunk in column_chunks(self._footers[file], group, wanted)
        )


def _to_array(column: Any, name: str, numeric: bool, file: Path) -> np.ndarray:
    import pyarrow as arrow

    rows = len(column)
    if isinstance(column, arrow.ExtensionArray):
        column = column.storage
    while isinstance(column, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
        if column.null_count or (len(column) and np.ptp(column.value_lengths().to_numpy())):
            raise ValueError(
                f"{file}: the lists in column {name!r} differ in length; give every row one width"
            )
        column = column.flatten()
    if column.null_count and arrow.types.is_boolean(column.type):  # so that a blank becomes NaN
        column = column.cast(arrow.float32())
    values = column.to_numpy(zero_copy_only=False)
    if numeric and (values.dtype.kind not in "biuf" or not len(values)):
        raise ValueError(f"{file}: column {name!r} does not hold numbers; name columns that do")
    return values if len(values) == rows else values.reshape(rows, -1)
