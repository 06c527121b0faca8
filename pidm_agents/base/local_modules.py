"""Importing a user's own modules from a folder, without putting that folder on the import path.

A folder may also hold files that came with a download, and libraries try many optional imports. So only
the modules that the user names as ``module:Name`` are found there, and those that they import in turn.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, cast

# These import what their caller names.
RELAYS = ("importlib", "_frozen_importlib", "pkgutil", "pickle", "gymnasium.envs.registration")


@dataclass(eq=False)
class LocalModules:
    """A finder for `sys.meta_path`. It comes last, so an installed module of the same name wins."""

    folders: list[str]
    names: set[str]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, self.folders) if path is None else None
        if spec is None or not (name in self.names or self._asked_by_its_own()):
            return None
        self.names.add(name)
        return spec

    def _asked_by_its_own(self) -> bool:
        frame: Any = sys._getframe(2)
        while frame and (importer := str(frame.f_globals.get("__name__"))).startswith(RELAYS):
            if frame.f_code.co_name == "load_env_creator":  # the entry point that a module has registered
                return not self.names.isdisjoint(sys.modules)
            frame = frame.f_back
        file = frame and frame.f_globals.get("__file__")
        top = importer.partition(".")[0]
        return top in self.names and str(file).startswith(tuple(str(Path(f, top)) for f in self.folders))

    @contextmanager
    def importable(self) -> Iterator[None]:
        """A block in which these modules can be imported."""
        named = [f for f in self.folders if any(PathFinder.find_spec(name, [f]) for name in self.names)]
        entries = list(map(_ForChildren, named))
        sys.meta_path.append(cast(Any, self))
        sys.path += entries
        try:
            yield
        finally:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            sys.path[:] = [entry for entry in sys.path if not any(entry is own for own in entries)]


class _ForChildren(str):
    """An entry of `sys.path` that is no folder here, but is one in a process that the user's code spawns."""

    def __new__(cls, folder: str) -> "_ForChildren":
        return super().__new__(cls, f"<{folder}>")

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self[1:-1],)


def named_in(words: Iterable[str], folder: Path) -> LocalModules:
    """The modules that a user's `words` name. They are looked for in `folder` and those in use."""
    names = re.findall(r"(?<![\w./])([^\W\d]\w*)[\w.]*:[^\W\d]", "\n".join(words))
    outer = in_use()
    return LocalModules([*outer.folders, str(folder)], outer.names | set(names))


def in_use() -> LocalModules:
    """What can be imported here at the moment, to be sent to a worker."""
    own = [finder for finder in sys.meta_path if isinstance(finder, LocalModules)]
    folders = dict.fromkeys(folder for finder in own for folder in finder.folders)
    return LocalModules(list(folders), {name for finder in own for name in finder.names})


@contextmanager
def starting_python() -> Iterator[None]:
    """A block whose new Python processes have neither the current folder nor ours on their path."""
    path, safe = sys.path, os.environ.get("PYTHONSAFEPATH")
    sys.path = [entry for entry in path if not isinstance(entry, _ForChildren)]
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        sys.path = path
        if not safe:
            del os.environ["PYTHONSAFEPATH"]
