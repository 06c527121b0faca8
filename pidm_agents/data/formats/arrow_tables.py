"""Opening Arrow and parquet files, and reading their nested values as arrays."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pidm_agents.data import trees
from pidm_agents.data.formats.damage import MALFORMED, decoding
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.trees import Tree
from pidm_envs.extras import require

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class Table:
    """A parquet file, or an Arrow file or stream. `footer` is a parquet file's metadata, or else `None`."""

    def __init__(self, file: Path) -> None:
        if not file.exists():
            raise ValueError(f"{file} is missing; copy or download the whole folder")
        self.file = file
        self.footer: Any = None
        with self._opened() as opened:
            if hasattr(opened, "schema_arrow"):
                self.footer = opened.metadata
            self.schema = opened.schema if self.footer is None else opened.schema_arrow

    def batches(
        self, columns: Sequence[str], groups: list[int] | None = None, size: int = 2**16
    ) -> Iterator[Any]:
        """Record batches with those `columns` that exist. `groups` and `size` apply to a parquet file."""
        with self._opened() as opened:
            if self.footer is not None:
                yield from opened.iter_batches(size, groups, list(columns), use_threads=False)
                return
            indexed = hasattr(opened, "get_batch")
            for whole in map(opened.get_batch, range(opened.num_record_batches)) if indexed else opened:
                batch = whole.select([name for name in columns if name in whole.schema.names])
                batch.validate(full=True)  # damaged offsets would crash the process
                yield batch

    def chunks(self, group: int, columns: Sequence[str]) -> Iterator[Any]:
        """The metadata of some columns, and of their nested fields, in one row group of a parquet file."""
        rows, prefixes = self.footer.row_group(group), tuple(f"{name}." for name in columns)
        chunks = map(rows.column, range(rows.num_columns))
        return (chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes))

    def read_fields(self, wanted: Sequence[str], budget: Budget) -> Iterator[Any]:
        """As `batches`, if they fit the budget. ``"a.b"`` is a field of column ``a``."""
        if self.footer is None:
            return self.batches(list(dict.fromkeys(name.split(".")[0] for name in wanted)))
        chunks = (
            chunk for group in range(self.footer.num_row_groups) for chunk in self.chunks(group, wanted)
        )
        budget.check(sum(max(c.total_uncompressed_size, c.num_values) for c in chunks), self.file)
        return self.batches(wanted)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        arrow = require("pyarrow", "lerobot", "reading parquet and Arrow files")
        errors = (arrow.ArrowException, OSError, UnicodeError)
        with (
            decoding(self.file, "a parquet or Arrow file", *errors),
            arrow.memory_map(str(self.file)) as mapped,
        ):
            start = mapped.read_at(min(6, mapped.size()), 0)
            if start.startswith(b"PAR1"):
                reader = require("pyarrow.parquet", "lerobot", "reading parquet files").ParquetFile
                with reader(self.file, metadata=self.footer, buffer_size=2**20, pre_buffer=False) as opened:
                    yield opened
            elif start == b"ARROW1":
                yield arrow.ipc.open_file(mapped)
            elif mapped.read_at(8, max(mapped.size() - 8, 0)) == _END_OF_STREAM:
                yield arrow.ipc.open_stream(mapped)
            else:  # a stream that was cut between two batches would read as a shorter one
                raise OSError("the stream has no end mark")


def saved_shards(folder: Path) -> list[Path]:
    """The tables that Hugging Face's `datasets` lists in ``state.json``, if any. Others are caches."""
    if not (state := folder / "state.json").is_file():
        return []
    with decoding(state, "a list of tables", *MALFORMED):
        return [
            folder / Path(shard["filename"]).name for shard in json.loads(state.read_bytes())["_data_files"]
        ]


def to_tree(values: Any, where: str, budget: Budget) -> Tree:
    """An Arrow array as (rows, ...): each level of lists is an axis, and a struct is a dict."""
    import pyarrow as arrow

    values = getattr(values, "storage", values)
    if values.null_count:
        raise ValueError(f"{where} have blanks; save it again without them")
    if isinstance(values, arrow.StructArray):
        fields = dict(zip((field.name for field in values.type), values.flatten(), strict=True))
        return {name: to_tree(fields[name], where, budget) for name in sorted(fields)}
    if isinstance(values, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
        widths = values.value_lengths().unique().to_pylist() or [0]
        if len(widths) > 1:
            raise ValueError(f"{where} differ in width from step to step; give every step one width")
        inner = to_tree(values.flatten(), where, budget)
        return trees.map_leaves(lambda leaf: leaf.reshape(len(values), *widths, *leaf.shape[1:]), inner)
    budget.take_bytes(values.nbytes, where)
    return values.to_numpy(zero_copy_only=False)
