"""Columns of parquet and Arrow files, read a batch at a time so that other rows and columns cost nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.formats.absent import is_pointer, pointer_error
from pidm_agents.data.formats.limits import Budget
from pidm_envs.extras import require

_END_OF_STREAM = b"\xff" * 4 + bytes(4)

Filter = tuple[str, np.ndarray] | None
"""A column, and the values in it of the rows to read."""


def refuse_pointer(file: Path) -> None:
    """Raise if `file` is what a clone without Git LFS leaves in place of the data."""
    if is_pointer(file):
        raise pointer_error(file)


class Tables:
    """Files whose rows follow one another. `types` has the Arrow type of each of the first file's columns."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._arrow = require("pyarrow", "lerobot", "reading parquet and Arrow files")
        self._parquet = require("pyarrow.parquet", "lerobot", "reading parquet files")
        self._columns: dict[Path, set[str]] = {}
        self._footers: dict[Path, Any] = {}  # of the parquet files
        for file in files:
            with self._opened(file) as opened:
                if isinstance(opened, self._parquet.ParquetFile):
                    schema, self._footers[file] = opened.schema_arrow, opened.metadata
                else:
                    schema = opened.schema
            if not self._columns:
                self.header: list[str] = schema.names
                self.types = dict(zip(schema.names, schema.types, strict=True))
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
                parts[name].append(self._array(batch[name], name, name in numeric, file))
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
            with self._opened(file) as opened:
                if file in self._footers:
                    batches = opened.iter_batches(size, self._groups(file, only), needed, use_threads=False)
                else:
                    batches = (batch.select(needed) for batch in _record_batches(opened))
                for batch in batches:
                    if only and len(batch):
                        batch = batch.filter(
                            np.isin(self._array(batch[only[0]], only[0], True, file), only[1])
                        )
                    if len(batch):
                        yield file, batch

    @contextmanager
    def _opened(self, file: Path) -> Iterator[Any]:
        arrow, kind = self._arrow, "an Arrow" if file.suffix.lower() == ".arrow" else "a parquet"
        try:
            if kind == "a parquet":
                footer = self._footers.get(file)
                with self._parquet.ParquetFile(
                    file, metadata=footer, buffer_size=2**20, pre_buffer=False
                ) as opened:
                    yield opened
            else:
                with arrow.memory_map(str(file)) as mapped:
                    indexed = mapped.read_at(min(6, mapped.size()), 0) == b"ARROW1"
                    # A stream that was cut between two batches would otherwise read as a shorter one.
                    if not indexed and mapped.read_at(8, max(mapped.size() - 8, 0)) != _END_OF_STREAM:
                        raise OSError("the stream has no end mark")
                    yield (arrow.ipc.open_file if indexed else arrow.ipc.open_stream)(mapped)
        except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
            if not file.exists():
                raise ValueError(f"{file} is missing; download it again") from error
            refuse_pointer(file)
            raise ValueError(f"{file} is cut off, or is not {kind} file; copy or save it again") from error

    def _chunks(self, file: Path, group: int, names: Sequence[str]) -> Iterator[Any]:
        rows, prefixes = self._footers[file].row_group(group), tuple(f"{name}." for name in names)
        chunks = map(rows.column, range(rows.num_columns))
        return (chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes))

    def _groups(self, file: Path, only: Filter) -> list[int]:
        """The row groups of a parquet file that may hold a wanted row."""

        def may_hold(group: int, column: str, values: np.ndarray) -> bool:
            seen: Any = next((chunk.statistics for chunk in self._chunks(file, group, [column])), None)
            known = seen is not None and seen.has_min_max and isinstance(seen.min, int)
            return not known or bool(((seen.min <= values) & (values <= seen.max)).any())

        return [g for g in range(self._footers[file].num_row_groups) if not only or may_hold(g, *only)]

    def _claimed_bytes(self, file: Path, wanted: Sequence[str], only: Filter) -> int:
        if file not in self._footers:
            with self._opened(file) as opened:  # mapped, so no data is read
                names = [name for name in wanted if name in self._columns[file]]
                return sum(batch.select(names).nbytes for batch in _record_batches(opened))
        return sum(
            max(
                chunk.total_uncompressed_size, chunk.num_values * (4 if chunk.physical_type == "FLOAT" else 8)
            )
            for group in self._groups(file, only)
            for chunk in self._chunks(file, group, wanted)
        )

    def _array(self, column: Any, name: str, numeric: bool, file: Path) -> np.ndarray:
        rows, arrow = len(column), self._arrow
        if isinstance(column, arrow.ExtensionArray):
            column = column.storage
        while isinstance(column, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
            if column.null_count or (len(column) and np.ptp(column.value_lengths().to_numpy())):
                raise ValueError(
                    f"{file}: the lists in column {name!r} differ in length; give every row one width"
                )
            column = column.flatten()
        values = column.to_numpy(zero_copy_only=False)
        if numeric and (values.dtype.kind not in "biuf" or not len(values)):
            raise ValueError(f"{file}: column {name!r} does not hold numbers; name columns that do")
        return values if len(values) == rows else values.reshape(rows, -1)


def _record_batches(reader: Any) -> Iterator[Any]:
    """The batches of an Arrow file or stream, each checked, since damaged offsets would crash the process."""
    indexed = hasattr(reader, "get_batch")
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if indexed else reader:
        batch.validate(full=True)
        yield batch
