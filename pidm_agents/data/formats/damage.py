"""Errors for files that did not arrive whole: damaged files, missing shards and Git LFS pointers."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pidm_agents.data.frames import NoRoomError

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What code raises when it walks metadata that is not as it should be."""

_POINTER = b"version https://git-lfs"
_POINTER_BYTES = 1024  # at most, by Git LFS's specification
_SHARD = re.compile(r"(.*?)(\d+)[-_]of[-_](\d+)(?!\d)")
_MEDIA = (".mp4", ".png", ".jpg", ".jpeg", ".gif")


class DamageError(ValueError):
    """A file cannot be decoded."""


@contextmanager
def decoding(where: object, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a library's `errors` into one that names `where`. `kind` completes "it is not ..."."""
    try:
        yield
    except (DamageError, NoRoomError, PermissionError, MemoryError):
        raise
    except errors as error:
        if isinstance(where, Path):
            refuse_pointer(where)
        raise DamageError(
            f"{where} is cut off or damaged, or is not {kind}; copy or save it again"
        ) from error


def check_shards(files: Iterable[Path]) -> None:
    """A name such as ``part-00002-of-00005`` says how many there are. A gap in plain numbers says nothing."""
    sets: dict[tuple[Path, str, int], set[int]] = {}
    for file in files:
        if named := _SHARD.match(file.name):
            sets.setdefault((file.parent, named[1], int(named[3])), set()).add(int(named[2]))
    for (folder, stem, total), numbers in sets.items():
        if len(numbers) < total and max(numbers) <= total:
            raise ValueError(
                f"{folder} holds {len(numbers):,} of the {total:,} files {stem}*, by their names; "
                "the rest are missing, so copy them too, or rename these to read them alone"
            )


def _is_pointer(file: Path) -> bool:
    if not file.is_file() or file.stat().st_size > _POINTER_BYTES or not os.access(file, os.R_OK):
        return False
    return file.read_bytes().startswith(_POINTER)


def refuse_pointer(file: Path) -> None:
    """Raise if `file` is a Git LFS pointer."""
    if _is_pointer(file):
        raise ValueError(f"{file} is a Git LFS pointer, not the data; run `git lfs pull` in its repository")


@contextmanager
def blaming_pointers(folder: Path, markers: Iterable[str]) -> Iterator[None]:
    """Where reading a dataset's folder fails over a Git LFS pointer, say so. An unread one is harmless."""
    for marker in markers:
        refuse_pointer(folder / marker)
    try:
        yield
    except (ImportError, MemoryError, NoRoomError):
        raise
    except Exception as error:
        files = sorted(file for file in folder.rglob("*") if ".git" not in file.parts)
        suspects = [file for file in files if str(file.relative_to(folder)) in str(error)]
        if type(error) is not ValueError:  # a plain one has already named its cause
            suspects += [file for file in files if file.suffix.lower() not in _MEDIA]
        for file in suspects:
            refuse_pointer(file)
        raise
