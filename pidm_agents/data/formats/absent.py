"""Files that a download left out: missing shards, and Git LFS pointers in place of the data."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_POINTER = b"version https://git-lfs"
_POINTER_BYTES = 1024  # at most, by Git LFS's specification
_SHARD = re.compile(r"(.*?)(\d+)[-_]of[-_](\d+)(?!\d)")
_DAMAGE = re.compile(r"cut off|damaged|is not an? |missing")
_MEDIA = (".mp4", ".png", ".jpg", ".jpeg", ".gif")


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


def is_pointer(file: Path) -> bool:
    """Whether the file is a Git LFS pointer."""
    if not file.is_file() or file.stat().st_size > _POINTER_BYTES or not os.access(file, os.R_OK):
        return False
    return file.read_bytes().startswith(_POINTER)


def pointer_error(file: Path) -> ValueError:
    """The error for a Git LFS pointer."""
    return ValueError(f"{file} is a Git LFS pointer, not the data; run `git lfs pull` in its repository")


def refuse_pointer(file: Path) -> None:
    """Raise if `file` is a Git LFS pointer."""
    if is_pointer(file):
        raise pointer_error(file)


@contextmanager
def blaming_pointers(folder: Path, markers: Iterable[str]) -> Iterator[None]:
    """Where reading a dataset's folder fails over a Git LFS pointer, say so. An unread one is harmless."""
    for marker in markers:
        refuse_pointer(folder / marker)
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        pointers = sorted(f for f in folder.rglob("*") if ".git" not in f.parts and is_pointer(f))
        blamed = [file for file in pointers if str(file.relative_to(folder)) in str(error)]
        if not blamed and (type(error) is not ValueError or _DAMAGE.search(str(error))):
            blamed = [file for file in pointers if file.suffix.lower() not in _MEDIA]
        if blamed:
            raise pointer_error(blamed[0]) from error
        raise
