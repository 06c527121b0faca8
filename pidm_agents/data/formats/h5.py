"""Reading an HDF5 file's datasets, with checks of their size and that they were written."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.alignment import named_leaves
from pidm_agents.data.formats.damage import decoding
from pidm_agents.data.formats.limits import Budget
from pidm_envs.extras import require


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Open a file to read. Damage, wherever it is met, becomes one `ValueError`."""
    h5py = require("h5py", "hdf5", "reading HDF5 files")
    with decoding(path, "an HDF5 file", OSError, KeyError, RuntimeError, TypeError, json.JSONDecodeError):
        try:
            file = h5py.File(path, "r")
        except BlockingIOError as error:
            raise ValueError(
                f"{path} is open for writing in another program; close it there first"
            ) from error
        with file:
            yield file


def datasets(group: Any) -> dict[str, Any]:
    """Every dataset below `group`, by its path, in the order of their names. Nothing is read."""
    nodes = sorted(named_leaves(group), key=lambda pair: pair[0].split("/"))
    return {path: node for path, node in nodes if getattr(node, "shape", None) is not None}


def reserve(
    dataset: Any,
    path: Path,
    budget: Budget,
    rows: int | None = None,
    sparse: bool = False,
    flags: bool = False,
) -> None:
    """Count a dataset, or its first `rows`, against the budget, and check that it was written.

    Of end `flags`, a recorder may write only those that are set.
    """
    where = f"{path}, key {dataset.name!r},"
    budget.take_array(_shape(dataset, rows), dataset.dtype, where)
    if dataset.chunks:
        budget.check(math.prod(dataset.chunks) * dataset.dtype.itemsize, where)
    check_written(dataset, path, rows, sparse or (flags and dataset.id.get_storage_size() > 0))


def _shape(dataset: Any, rows: int | None) -> tuple[int, ...]:
    return dataset.shape if rows is None else (min(rows, len(dataset)), *dataset.shape[1:])


def check_written(dataset: Any, path: Path, rows: int | None, sparse: bool) -> None:
    """HDF5 reads what was never written as zeros, which hides a broken recording; `sparse` accepts that."""
    where, shape = f"{path}, key {dataset.name!r},", _shape(dataset, rows)
    if sparse or not math.prod(shape):
        return
    if dataset.is_virtual:
        for name in {source.file_name for source in dataset.virtual_sources()} - {"."}:
            if "%" not in name and not (path.parent / name).exists() and not Path(name).exists():
                raise ValueError(f"{where} is kept in {name}, which is missing; put it beside this file")
    elif not dataset.id.get_storage_size():
        raise ValueError(f"{where} claims the shape {dataset.shape} but was never written; save it again")
    elif dataset.chunks:
        needed = math.prod(-(-size // step) for size, step in zip(shape, dataset.chunks, strict=True))
        written = dataset.id.get_num_chunks()
        if needed <= written and shape != dataset.shape:
            firsts: list[int] = []
            dataset.id.chunk_iter(lambda chunk: firsts.append(chunk.chunk_offset[0]))
            written = sum(first < shape[0] for first in firsts)
        if written < needed:
            raise ValueError(
                f"{where} has only {written:,} of its {needed:,} chunks written, as when a recording stops "
                "early; cut it to the recorded rows, or pass sparse=true if the rest really are zeros"
            )


def values(dataset: Any, path: Path, rows: Any = ()) -> np.ndarray:
    """A dataset that was reserved, or a slice of its `rows`."""
    try:
        return np.asarray(dataset[rows])
    except OSError as error:
        from h5py import h5z

        layout = dataset.id.get_create_plist()
        for number, *_ in map(layout.get_filter, range(layout.get_nfilters())):
            if not h5z.filter_avail(number):
                raise ValueError(
                    f"{path}, key {dataset.name!r}, needs the HDF5 compression filter {number}, which is not "
                    "installed; `pip install hdf5plugin`, and import it before loading"
                ) from error
        raise
