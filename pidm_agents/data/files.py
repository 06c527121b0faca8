"""The rule that every writer follows.

A writer never replaces one of its sources, or a file of another kind. The file that it does replace keeps
its permissions, and stays whole if writing fails.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class FileKind:
    """What a writer produces. `name` completes "it is not ...", and `matches` judges a file's content."""

    name: str
    matches: Callable[[Path], bool]

    @classmethod
    def starting_with(cls, name: str, *signatures: bytes) -> "FileKind":
        """The kind of file whose first bytes are one of `signatures`."""

        def matches(path: Path) -> bool:
            with path.open("rb") as file:
                return file.read(max(map(len, signatures))).startswith(signatures)

        return cls(name, matches)


def check_not_source(path: StrPath, sources: Iterable[StrPath]) -> None:
    """Refuse a `path` that is one of `sources`, lies inside one or contains one, by any name or link."""
    target = _resolved(path)
    for source in map(_resolved, sources):
        if _within(target, source) or _within(source, target):
            raise ValueError(f"{path} would replace or become part of its source; write it somewhere else")


def check_target(path: StrPath, kind: FileKind | None = None, sources: Iterable[StrPath] = ()) -> Path:
    """Return `path` with links resolved, or raise what `atomic_write` would. Call it before long work.

    Leave `kind` out only for files that pidm names itself, in a folder of its own such as a cache.
    """
    target = _resolved(path)
    check_not_source(path, sources)
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of a file")
    if target.exists():
        if not target.is_file():
            raise FileExistsError(f"{path} is a device, pipe or socket; give the name of a file")
        if kind is not None and target.stat().st_size and not kind.matches(target):
            raise FileExistsError(f"{path} exists and is not {kind.name}; choose another name, or delete it")
        if not os.access(target, os.W_OK):
            raise PermissionError(f"{path} is read-only; choose another name")
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        raise NotADirectoryError(f"cannot write {path}: {folder} is not a folder")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {folder} is read-only")
    return target


@contextmanager
def atomic_write(
    path: StrPath, kind: FileKind | None = None, sources: Iterable[StrPath] = ()
) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if `check_target` and the block succeed.

    The temporary path keeps the suffix, and lies in a hidden folder that only its owner can open.
    """
    target = check_target(path, kind, sources)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        yield (temporary := Path(folder, f".partial{target.suffix}"))
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            copy_permissions(target, temporary)
        temporary.replace(target)


def copy_permissions(old: Path, new: Path) -> None:
    """Give the file or folder `new` the owner, group, mode and access list of `old`."""
    wanted, made = old.stat(), new.stat()
    with suppress(PermissionError):  # only members may choose a group, and only root an owner
        if made.st_gid != wanted.st_gid:
            os.chown(new, -1, wanted.st_gid)
        if made.st_uid != wanted.st_uid:
            os.chown(new, wanted.st_uid, -1)
    with suppress(PermissionError):  # file systems such as FAT have no modes
        shutil.copystat(old, new)
        if new.stat().st_gid != wanted.st_gid:
            new.chmod(stat.S_IMODE(wanted.st_mode) & ~stat.S_IRWXG)
    os.utime(new)  # copystat also copied the old times


def _resolved(path: StrPath) -> Path:
    return Path(path).expanduser().resolve()


def _within(inner: Path, outer: Path) -> bool:
    return outer.exists() and any(part.exists() and part.samefile(outer) for part in (inner, *inner.parents))
