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

from pidm_agents.data.formats.limits import Budget

PICKLE_ADVICE = (
    "pickles can run code, so they are never opened; if you trust the file, load it yourself and write "
    "Demonstrations.from_arrays(observations, actions).save('demos.npz')"
)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError)


def read_array(file: IO[bytes], size: int, where: str, budget: Budget) -> np.ndarray:
    """The array in an open npy stream of `size` bytes."""
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"{where} is cut off, or is not a NumPy array; copy or save it again") from error
    if dtype.hasobject:
        raise ValueError(f"{where} holds pickled objects; {PICKLE_ADVICE}")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > size - file.tell():
        raise ValueError(
            f"{where} is cut off: it claims the shape {shape} but holds {size:,} bytes; copy or save it again"
        )
    budget.take_array(shape, dtype, where)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


class Archive(Mapping[str, np.ndarray]):
    """The arrays of an npz file. Each is decoded when asked for, so an unused pickle does no harm."""

    def __init__(self, file: zipfile.ZipFile, path: Path, budget: Budget) -> None:
        self._file, self._path, self._budget = file, path, budget
        self._members = {m.filename[:-4]: m for m in file.infolist() if m.filename.endswith(".npy")}

    def __getitem__(self, key: str) -> np.ndarray:
        member = self._members[key]
        with self._file.open(member) as file:
            return read_array(file, member.file_size, f"{self._path}, key {key!r},", self._budget)

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


@contextmanager
def open_archive(path: Path, budget: Budget) -> Iterator[Archive]:
    """Open an npz file. Damage, wherever it is met, becomes one `ValueError`."""
    with path.open("rb") as raw:
        try:
            with zipfile.ZipFile(raw) as file:
                if any(name.endswith(".pkl") for name in file.namelist()):  # as torch.save writes
                    raise ValueError(f"{path} is a pickle; {PICKLE_ADVICE}")
                yield Archive(file, path, budget)
        except (*_ZIP_ERRORS, UnicodeDecodeError) as error:
            raise ValueError(f"{path} is cut off, or is not an npz file; copy or save it again") from error
