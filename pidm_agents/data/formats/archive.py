"""NumPy's npy and npz files, read without pickles and without trusting their headers."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from pidm_agents.data import frames
from pidm_agents.data.formats.arrays import LazyArrays
from pidm_agents.data.formats.damage import decoding
from pidm_agents.data.formats.limits import Budget

PICKLE_ADVICE = (
    "pickles can run code, so they are never opened; if you trust the file, load it yourself and write "
    "Demonstrations.from_arrays(observations, actions).save('demos.npz')"
)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, UnicodeError)


def read_npy_array(path: Path, budget: Budget) -> np.ndarray:
    """The array in an npy file."""
    with path.open("rb") as file:
        return _read_array(file, path.stat().st_size, str(path), budget)


def _read_array(file: IO[bytes], size: int, where: str, budget: Budget) -> np.ndarray:
    """The array in an open npy stream of `size` bytes."""
    with decoding(where, "a NumPy array", ValueError, TypeError, SyntaxError, tokenize.TokenError):
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError(f"{where} holds pickled objects; {PICKLE_ADVICE}")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > size - file.tell():
        raise ValueError(
            f"{where} is cut off: it claims the shape {shape} but holds {size:,} bytes; copy or save it again"
        )
    budget.take_array(shape, dtype, where)
    if frames.are_frames(shape, dtype) and not by_column:
        count = math.prod(shape)
        sizes = (min(frames.PIECE, count - start) for start in range(0, count, frames.PIECE))
        return frames.keep(shape, map(file.read, sizes))
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


@contextmanager
def open_archive(path: Path, budget: Budget) -> Iterator[Mapping[str, np.ndarray]]:
    """Open an npz file. Damage, wherever it is met, becomes one `ValueError`."""
    with decoding(path, "an npz file", *_ZIP_ERRORS), path.open("rb") as raw, zipfile.ZipFile(raw) as file:
        if any(name.endswith(".pkl") for name in file.namelist()):  # as torch.save writes
            raise ValueError(f"{path} is a pickle; {PICKLE_ADVICE}")
        _check_directory(raw, file)
        members = {m.filename[:-4]: m for m in file.infolist() if m.filename.endswith(".npy")}

        def read(key: str) -> np.ndarray:
            with file.open(members[key]) as member:
                array = _read_array(member, members[key].file_size, f"{path}, key {key!r},", budget)
                if member.read(1):  # its checksum is compared only at its end
                    raise zipfile.BadZipFile(f"{key} is longer than its array")
                return array

        yield LazyArrays(list(members), read)


def _check_directory(raw: IO[bytes], file: zipfile.ZipFile) -> None:
    """No checksum covers a zip's list of members, where damage would hide a key or rename it."""
    raw.seek(-22 - len(file.comment), 2)
    end = raw.read(22)
    if end.startswith(b"PK\5\6") and int.from_bytes(end[10:12], "little") not in (len(file.filelist), 0xFFFF):
        raise zipfile.BadZipFile("members are missing")
    for member in file.filelist:
        file.open(member).close()  # which compares its name with the copy beside its data
