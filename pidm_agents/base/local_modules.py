"""Importing a user's own modules from a folder, without putting that folder on the import path.

A folder may also hold files that came with a download, and libraries try many optional imports. So only
the modules that the user names as ``module:Name`` are found there, and those that their source imports.
"""

import ast
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

NAMED_PACKAGE = re.compile(r"(?<![\w./])([^\W\d]\w*)[\w.]*:[^\W\d]")  # the `a` of ``a.b:Name``


@dataclass(eq=False)
class LocalModules:
    """A finder for `sys.meta_path`. It comes last, so an installed module of the same name wins."""

    folders: list[str]
    names: set[str]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self.folders) if name in self.names else None

    @contextmanager
    def importable(self) -> Iterator[None]:
        """A block in which these modules can be imported."""
        named = [f for f in self.folders if any(PathFinder.find_spec(name, [f]) for name in self.names)]
        entries = list(map(_ChildPathEntry, named))
        sys.meta_path.append(cast(Any, self))
        sys.path += entries
        try:
            yield
        finally:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            sys.path[:] = [entry for entry in sys.path if not any(entry is own for own in entries)]


class _ChildPathEntry(str):
    """An entry of `sys.path` that names its folder only once `multiprocessing` has sent it to a child."""

    def __new__(cls, folder: str) -> "_ChildPathEntry":
        return super().__new__(cls, f"<{folder}>")

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self[1:-1],)


def named_in(words: Iterable[str], folder: Path) -> LocalModules:
    """The modules that a user's `words` name, and their imports, from `folder` and the folders in use."""
    outer = in_use()
    folders = [*outer.folders, str(folder)]

    def local_files(package: str) -> Iterable[Path]:
        if (local := PathFinder.find_spec(package, folders)) is None:
            return []
        # A file that an installed module shadows never runs, so what it imports must not become importable.
        shadowed = locations(find_package(package) or local) != locations(local)
        return [] if shadowed else source_files(local)

    names = import_closure(NAMED_PACKAGE.findall("\n".join(words)), local_files)
    return LocalModules(folders, outer.names | names)


def in_use() -> LocalModules:
    """The local modules that can be imported at the moment."""
    own = [finder for finder in sys.meta_path if isinstance(finder, LocalModules)]
    folders = dict.fromkeys(folder for finder in own for folder in finder.folders)
    return LocalModules(list(folders), {name for finder in own for name in finder.names})


def find_package(name: str) -> ModuleSpec | None:
    """Where the top-level module `name` would be imported from. Nothing is imported."""
    with suppress(ValueError):  # a module that was made in code
        return find_spec(name)
    return None


def locations(spec: ModuleSpec) -> list[Path]:
    """A package's folders, or a module's file."""
    return [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""] if place]


def source_files(spec: ModuleSpec, pattern: str = "*.py") -> dict[Path, str]:
    """A module's file, or a package's visible files that match `pattern`, each with its relative name."""
    named = {
        path: path.relative_to(place.parent).as_posix()
        for place in locations(spec)
        for path in (place.rglob(pattern) if place.is_dir() else [place])
    }
    return {path: name for path, name in named.items() if path.is_file() and "/." not in name}


def import_closure(packages: Iterable[str], files_of: Callable[[str], Iterable[Path]]) -> set[str]:
    """`packages` and the top-level modules that they import, directly or not, as far as `files_of` leads."""
    found, waiting = set[str](), set(packages)
    while waiting:
        found.add(package := waiting.pop())
        imported = {name.partition(".")[0] for path in files_of(package) for name in _imports(path)}
        waiting |= set(filter(str.isidentifier, imported)) - found
    return found


def _imports(path: Path) -> Iterator[str]:
    """The modules that a file imports anywhere, or names as ``module:Name``."""
    with suppress(SyntaxError, ValueError, OSError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names=names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom(module=str(module), level=0):
                    yield module
                case ast.Constant(value=str(text)) if named := re.fullmatch(r"([\w.]+):[\w./-]*", text):
                    yield named[1]
                case ast.Call(func=ast.Attribute(attr=called) | ast.Name(id=called), args=[first, *_]):
                    first = first.values[0] if isinstance(first, ast.JoinedStr) and first.values else first
                    if called in ("import_module", "__import__") and isinstance(first, ast.Constant):
                        yield str(first.value)
