"""Hashes of the source that a trial runs, a package at a time, and a worker's check that it has the same.

A package counts whole, whatever its version says. So does each package that it imports and that is the
user's own, which means that it lies outside Python's and pip's folders.
"""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from pidm_agents.base.local_modules import in_use

OURS = ("pidm_agents", "pidm_envs")
NO_EFFECT = ("pidm_agents/cli/", "pidm_agents/reports/")  # on a score
LIBRARIES = {"__main__", "numpy", "torch", "scipy", "pandas", *sys.stdlib_module_names}


class Sources:
    """What the packages held when each was first asked for."""

    def __init__(self) -> None:
        self._files: dict[str, dict[Path, tuple[str, str]]] = {}
        self._imports: dict[str, set[str]] = {}
        self._checked: set[str] = set()  # loaded modules

    def of(self, modules: Iterable[str]) -> dict[str, str]:
        """A hash for each package that `modules` and pidm itself need."""
        found: dict[str, str] = {}
        waiting = {*OURS, *(name.partition(".")[0] for name in modules)} - LIBRARIES
        while waiting:
            if digest := self.digest(name := waiting.pop()):
                found[name] = digest
                if name not in self._imports:
                    own = name not in OURS and own_modules([name])
                    self._imports[name] = own_modules(_imported(self._files[name])) if own else set()
                waiting |= self._imports[name] - found.keys()
        return found

    def digest(self, package: str) -> str | None:
        """`None` if the package is not here."""
        if package not in self._files:
            self._files[package] = {path: (name, _hash(path)) for name, path in _files(package)}
        content = sorted(self._files[package].values())
        return hashlib.sha256(repr(content).encode()).hexdigest()[:16] if content else None

    def differing(self, expected: Mapping[str, str]) -> list[str]:
        """The packages that this process does not run as `expected`.

        An edit does not reach a module that is loaded, so each file is read again only once that happens.
        """
        found = {name for name, digest in expected.items() if self.digest(name) not in (digest, None)}
        for name in set(sys.modules) - self._checked:
            if (package := name.partition(".")[0]) in expected:
                path = Path(getattr(sys.modules.get(name), "__file__", None) or "")
                if path in self._files[package] and self._files[package][path][1] != _hash(path):
                    found.add(package)
                else:
                    self._checked.add(name)
        return sorted(found)


def own_modules(names: Iterable[str]) -> set[str]:
    """The packages of those `names` that are the user's own."""
    packages = {name.partition(".")[0] for name in names} - LIBRARIES
    return {name for name in packages if any(not _is_installed(place) for place in _places(name))}


def _is_installed(place: Path) -> bool:
    in_pips = not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
    return in_pips or place.is_relative_to(sysconfig.get_path("stdlib"))


def _places(package: str) -> list[Path]:
    """A package's folders, or a module's file. Nothing is imported."""
    spec: ModuleSpec | None = None
    with suppress(ValueError):  # a module that was made in code
        spec = find_spec(package) or PathFinder.find_spec(package, in_use().folders)
    if spec is None:
        return []
    return [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""] if place]


def _files(package: str) -> Iterator[tuple[str, Path]]:
    for place in _places(package):
        weights = place.rglob("*.safetensors") if package in OURS else ()
        for path in [*place.rglob("*.py"), *weights] if place.is_dir() else [place]:
            name = path.relative_to(place.parent).as_posix()
            if path.is_file() and "/." not in name and not name.startswith(NO_EFFECT):
                yield name, path


def _hash(path: Path) -> str:
    with suppress(OSError):
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    return "gone"


def _imported(files: Iterable[Path]) -> Iterator[str]:
    """The modules that the files import anywhere, or name as ``module:Name``."""
    for path in files:
        with suppress(SyntaxError, ValueError, OSError):
            for node in ast.walk(ast.parse(path.read_bytes())):
                match node:
                    case ast.Import(names=names):
                        yield from (alias.name for alias in names)
                    case ast.ImportFrom(module=str(module), level=0):
                        yield module
                    case ast.Constant(value=str(text)) if (
                        text.replace(".", "").replace(":", "").isidentifier()
                    ):
                        yield from text.split(":")[:-1]
                    case ast.Call(func=ast.Attribute(attr="import_module") | ast.Name(id="import_module")):
                        yield from (str(a.value) for a in node.args if isinstance(a, ast.Constant))
