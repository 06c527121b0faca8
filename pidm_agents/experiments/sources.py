"""Hashes of the source code that a trial runs, a package at a time.

A package counts whole, whatever its version says. So does each package that it imports and that is the
user's own, which means that it lies outside Python's and pip's folders.
"""

import hashlib
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from pidm_agents.base.local_modules import find_package, import_closure, locations, source_files

OURS = {"pidm_agents", "pidm_envs"}
NOT_SCORED = ("pidm_agents/cli/", "pidm_agents/reports/")  # no score depends on these
LIBRARIES = {"__main__", "numpy", "torch", "scipy", "pandas", *sys.stdlib_module_names}


def hash_sources(modules: Iterable[str]) -> dict[str, str]:
    """A hash for each package that `modules` and pidm itself need."""
    named = {name.partition(".")[0] for name in modules} - LIBRARIES
    packages = OURS | named | set(filter(own_files, import_closure(named, own_files)))
    return {name: digest for name in packages if (digest := _hash_package(name))}


def differing(expected: Mapping[str, str]) -> list[str]:
    """The packages that this worker does not run with the `expected` source."""
    loaded = Counter(name.partition(".")[0] for name in list(sys.modules))
    return sorted(
        name for name in expected if _hash_as_loaded(name, loaded[name]) not in (expected[name], None)
    )


def own_files(module: str) -> list[Path]:
    """The source files of `module`'s package if that is the user's own, and otherwise none."""
    package = module.partition(".")[0]
    spec = None if package in OURS or package in LIBRARIES else find_package(package)
    return [] if spec is None or all(map(_is_installed, locations(spec))) else list(source_files(spec))


@cache
def _hash_as_loaded(package: str, modules_loaded: int) -> str | None:
    """An edit does not reach a loaded module, so the files are read again only when more have been loaded."""
    return _hash_package(package)


def _hash_package(package: str) -> str | None:
    """`None` if the package is not here."""
    if (spec := find_package(package)) is None:
        return None
    files = source_files(spec) | (source_files(spec, "*.safetensors") if package in OURS else {})
    content = sorted((name, _hash(path)) for path, name in files.items() if not name.startswith(NOT_SCORED))
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16] if content else None


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def _is_installed(place: Path) -> bool:
    in_pips = not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
    return in_pips or place.is_relative_to(sysconfig.get_path("stdlib"))
