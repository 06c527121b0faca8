"""Some columns of an Arrow or parquet file, and their nested values as arrays."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pidm_agents.data import trees
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.trees import Tree
from pidm_envs.extras import require

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def column_names(file: Path) -> list[str]:
    """What a file's schema lists, or nothing if it cannot be read."""
    arrow = require("pyarrow", "lerobot", "reading Arrow and parquet files")
    try:
        with arrow.memory_map(str(file)) as source:
            opened = _open(arrow, source)
            return list(getattr(opened, "schema_arrow", opened.schema).names)
    except (arrow.ArrowException, OSError, UnicodeError):
        return []


def batches(file: Path, wanted: Sequence[str], budget: Budget) -> Iterator[Any]:
    """Record batches with those of the `wanted` columns that exist; ``"a.b"`` is a field of column ``a``."""
    arrow = require("pyarrow", "lerobot", "reading Arrow and parquet files")
    columns = list(dict.fromkeys(name.split(".")[0] for name in wanted))
    try:
        with arrow.memory_map(str(file)) as source:
            opened = _open(arrow, source)
            if hasattr(opened, "metadata") and hasattr(opened, "iter_batches"):
                budget.check(_parquet_bytes(opened.metadata, wanted), file)
                found = opened.iter_batches(columns=list(wanted))
            elif hasattr(opened, "get_batch"):
                found = map(opened.get_batch, range(opened.num_record_batches))
            elif source.read_at(8, max(source.size() - 8, 0)) == _END_OF_STREAM:
                found = opened
            else:  # a stream that is cut between two batches would read as a shorter one
                raise OSError("the stream has no end")
            for batch in found:
                batch = batch.select([name for name in columns if name in batch.schema.names])
                batch.validate(full=True)
                yield batch
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(f"{file} is cut off or damaged; copy or save it again") from error


def _open(arrow: Any, source: Any) -> Any:
    start = source.read(6)
    source.seek(0)
    if start.startswith(b"PAR1"):
        return require("pyarrow.parquet", "lerobot", "reading parquet files").ParquetFile(source)
    return (arrow.ipc.open_file if start == b"ARROW1" else arrow.ipc.open_stream)(source)


def _parquet_bytes(metadata: Any, wanted: Sequence[str]) -> int:
    prefixes = tuple(f"{name}." for name in wanted)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(i) for group in groups for i in range(group.num_columns))
    return sum(
        max(chunk.total_uncompressed_size, chunk.num_values)
        for chunk in chunks
        if f"{chunk.path_in_schema}.".startswith(prefixes)
    )


def to_tree(values: Any, where: str, budget: Budget) -> Tree:
    """An Arrow array as (rows, ...): each level of lists is an axis, and a struct is a dict."""
    import pyarrow as arrow

    values = getattr(values, "storage", values)
    if values.null_count:
        raise ValueError(f"{where} have blanks; save it again without them")
    if isinstance(values, arrow.StructArray):
        fields = sorted(
            zip((field.name for field in values.type), values.flatten(), strict=True), key=lambda f: f[0]
        )
        return {name: to_tree(field, where, budget) for name, field in fields}
    if isinstance(values, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
        widths = values.value_lengths().unique().to_pylist() or [0]
        if len(widths) > 1:
            raise ValueError(f"{where} differ in width from step to step; give every step one width")
        inner = to_tree(values.flatten(), where, budget)
        return trees.map_leaves(lambda leaf: leaf.reshape(len(values), *widths, *leaf.shape[1:]), inner)
    budget.take_bytes(values.nbytes, where)
    return values.to_numpy(zero_copy_only=False)
