"""Long runs of images, kept in temporary files and mapped into memory as ordinary read-only arrays.

The system reads such an array's pages as they are touched, and `pieces` hands them back as it goes.
So a pass over many episodes holds only a few frames at a time.
"""

import math
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

LARGE = 2**20  # bytes: smaller arrays stay in memory
PIECE = 2**23  # bytes
FILE = 2**28  # bytes, at least. Episodes share a file, since a process may keep only so many open.


class NoRoomError(OSError):
    """The temporary folder is full."""


class _File(mmap.mmap):
    """A nameless file, which is gone with the last array in it, or with the process."""

    writer: IO[bytes]
    used: int

    def __new__(cls, size: int) -> "_File":
        writer = tempfile.TemporaryFile(prefix="pidm-frames-")  # noqa: SIM115
        writer.truncate(size)
        file = super().__new__(cls, writer.fileno(), size, access=mmap.ACCESS_READ)
        weakref.finalize(file, writer.close)
        file.writer, file.used = writer, 0
        return file


_latest: "weakref.WeakValueDictionary[int, _File]" = weakref.WeakValueDictionary()  # by process
_writing = threading.Lock()


def are_frames(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether an array like this is worth keeping out of memory."""
    return dtype == np.uint8 and len(shape) >= 3 and math.prod(shape) >= LARGE


def keep(shape: tuple[int, ...], content: Iterable[bytes | memoryview]) -> np.ndarray:
    """The uint8 array whose bytes `content` gives, piece by piece."""
    size = math.prod(shape)
    with _writing:
        file = _latest.get(os.getpid())
        if file is None or file.used + size > len(file):
            file = _latest[os.getpid()] = _File(max(size, FILE))
        start = file.writer.seek(file.used)
        for piece in content:
            try:
                file.writer.write(piece)
                file.writer.flush()
            except OSError as error:
                raise NoRoomError(
                    f"cannot keep frames in {tempfile.gettempdir()} ({error.strerror}); "
                    "set TMPDIR to a folder with more room"
                ) from error
        if file.writer.tell() != start + size:
            raise EOFError(f"expected {size:,} bytes of frames")
        file.used += size
    return np.ndarray(shape, np.uint8, file, start)


def kept(array: np.ndarray) -> np.ndarray:
    """`array` as read-only frames in a file. One that is already there is not copied."""
    if _file_of(array) is not None and array.flags.c_contiguous:
        return array
    return keep(array.shape, (piece.data for piece in pieces(array)))


def pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Any array as contiguous runs of its rows."""
    rows = max(PIECE // max(array[:1].nbytes, 1), 1)
    for start in range(0, len(array), rows):
        yield np.ascontiguousarray(array[start : start + rows])
        release(array)


def release(array: np.ndarray) -> None:
    """Hand back the pages that were read of an array in a file."""
    if (file := _file_of(array)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        file.madvise(mmap.MADV_DONTNEED)


def _file_of(array: np.ndarray) -> _File | None:
    base = array.base
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, _File) else None
