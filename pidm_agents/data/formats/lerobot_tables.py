"""Columns of parquet and Arrow files, read a batch at a time so that other rows and columns cost nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.formats.arrow_tables import Table
from pidm_agents.data.formats.limits import Budget


@dataclass(frozen=True)
class Tables:
    """Files whose rows follow one another. `only` is a column, and its values in the rows to read."""

    tables: Sequence[Table]
    only: tuple[str, np.ndarray] | None = None

    @classmethod
    def open(cls, files: Sequence[Path]) -> "Tables":
        """Read the files' schemas."""
        return cls([Table(file) for file in files])

    @cached_property
    def types(self) -> dict[str, Any]:
        """The Arrow type of each of the first file's columns."""
        return {field.name: field.type for field in self.tables[0].schema}

    def shared(self, name: str) -> bool:
        """Whether every file has this column."""
        return all(name in table.schema.names for table in self.tables)

    def where(self, column: str, values: Any) -> "Tables":
        """The same files, of which only the rows with one of `values` in `column` are read."""
        return replace(self, only=(column, np.asarray(values)))

    def read(self, wanted: Sequence[str], numeric: Sequence[str], budget: Budget) -> dict[str, np.ndarray]:
        """Each column as (rows,), or as (rows, width) if it holds lists."""
        for table in self.tables:
            budget.take_bytes(self._decoded_bytes(table, wanted), table.file)
        parts: dict[str, list[np.ndarray]] = {name: [] for name in wanted}
        for file, batch in self.batches(wanted):
            for name in wanted:
                parts[name].append(_to_array(batch[name], name, name in numeric, file))
                if parts[name][-1].shape[1:] != parts[name][0].shape[1:]:
                    shapes = sorted(parts[name][i].shape[1:] for i in (0, -1))
                    raise ValueError(f"{file}: column {name!r} has rows of shapes {shapes}; give it one")
        return {name: np.concatenate(parts.pop(name) or [np.empty(0)]) for name in wanted}

    def batches(self, wanted: Sequence[str], size: int = 2**16) -> Iterator[tuple[Path, Any]]:
        """The rows that `read` gives, in its order, as Arrow's record batches."""
        needed = list(dict.fromkeys([*wanted, *(self.only[:1] if self.only else ())]))
        for table in self.tables:
            if missing := set(needed) - set(table.schema.names):
                raise ValueError(
                    f"{table.file} lacks the column {min(missing)!r} that the dataset should have"
                )
            for batch in table.batches(needed, self._groups(table), size):
                if self.only and len(batch):
                    column, values = self.only
                    batch = batch.filter(np.isin(_to_array(batch[column], column, True, table.file), values))
                if len(batch):
                    yield table.file, batch

    def _groups(self, table: Table) -> list[int]:
        """The row groups of a parquet file that may hold a wanted row."""

        def may_hold(group: int, column: str, values: np.ndarray) -> bool:
            seen: Any = next((chunk.statistics for chunk in table.chunks(group, [column])), None)
            known = seen is not None and seen.has_min_max and isinstance(seen.min, int)
            return not known or bool(((seen.min <= values) & (values <= seen.max)).any())

        groups = range(0 if table.footer is None else table.footer.num_row_groups)
        return [group for group in groups if not self.only or may_hold(group, *self.only)]

    def _decoded_bytes(self, table: Table, wanted: Sequence[str]) -> int:
        """The size of the columns once decoded. An Arrow file is mapped, so no data is read."""
        if table.footer is None:
            return sum(batch.nbytes for batch in table.batches(wanted))
        return sum(
            max(
                chunk.total_uncompressed_size, chunk.num_values * (4 if chunk.physical_type == "FLOAT" else 8)
            )
            for group in self._groups(table)
            for chunk in table.chunks(group, wanted)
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
