"""Opening Arrow and parquet files, and reading their nested values as arrays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pidm_agents.data import trees
from pidm_agents.data.formats.absent import refuse_pointer
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.trees import Tree
from pidm_envs.extras import require

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@contextmanager
def open_table(file: Path, footer: Any = None) -> Iterator[Any]:
    """A `ParquetFile`, or the reader of an Arrow file or stream. A known `footer` is not parsed again."""
    arrow = require("pyarrow", "lerobot", "reading parquet and Arrow files")
    try:
        with arrow.memory_map(str(file)) as mapped:
            start = mapped.read_at(min(6, mapped.size()), 0)
            if start.startswith(b"PAR1"):
                reader = require("pyarrow.parquet", "lerobot", "reading parquet files").ParquetFile
                with reader(file, metadata=footer, buffer_size=2**20, pre_buffer=False) as opened:
                    yield opened
            elif start == b"ARROW1":
                yield arrow.ipc.open_file(mapped)
            elif mapped.read_at(8, max(mapped.size() - 8, 0)) == _END_OF_STREAM:
                yield arrow.ipc.open_stream(mapped)
            else:  # a stream that was cut between two batches would read as a shorter one
                raise OSError("the stream has no end mark")
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        if not file.exists():
            raise ValueError(f"{file} is missing; download it again") from error
        refuse_pointer(file)
        raise ValueError(
            f"{file} is cut off or damaged, or is not a parquet or Arrow file; copy or save it again"
        ) from error


def is_parquet(opened: Any) -> bool:
    """Whether `open_table` opened a parquet file."""
    return hasattr(opened, "schema_arrow")


def schema_of(opened: Any) -> Any:
    """The Arrow schema of what `open_table` opened."""
    return opened.schema_arrow if is_parquet(opened) else opened.schema


def arrow_batches(opened: Any, columns: Sequence[str]) -> Iterator[Any]:
    """Those `columns` that an Arrow file has. They are validated, as damaged offsets crash the process."""
    indexed = hasattr(opened, "get_batch")
    for whole in map(opened.get_batch, range(opened.num_record_batches)) if indexed else opened:
        batch = whole.select([name for name in columns if name in whole.schema.names])
        batch.validate(full=True)
        yield batch


def column_chunks(footer: Any, group: int, columns: Sequence[str]) -> Iterator[Any]:
    """The metadata of some columns, and of their nested fields, in one row group of a parquet file."""
    rows, prefixes = footer.row_group(group), tuple(f"{name}." for name in columns)
    chunks = map(rows.column, range(rows.num_columns))
    return (chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes))


def column_names(file: Path) -> list[str]:
    """What a file's schema lists, or nothing if it cannot be read."""
    try:
        with open_table(file) as opened:
            return list(schema_of(opened).names)
    except ValueError:
        return []


def batches(file: Path, wanted: Sequence[str], budget: Budget) -> Iterator[Any]:
    """Record batches with those of the `wanted` columns that exist; ``"a.b"`` is a field of column ``a``."""
    with open_table(file) as opened:
        if is_parquet(opened):
            groups = range(opened.num_row_groups)
            chunks = (chunk for group in groups for chunk in column_chunks(opened.metadata, group, wanted))
            budget.check(sum(max(c.total_uncompressed_size, c.num_values) for c in chunks), file)
            yield from opened.iter_batches(columns=list(wanted))
        else:
            yield from arrow_batches(opened, list(dict.fromkeys(name.split(".")[0] for name in wanted)))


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
