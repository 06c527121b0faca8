"""Whether a module may be imported because a file says that it registers an environment."""

import re
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import packages_distributions, requires
from importlib.util import find_spec
from pathlib import Path


def safe_to_import(module: str, env_id: str) -> str | None:
    """Returns what may be imported because a file says that `module` registers `env_id`, if anything.

    That is a module whose source registers the id, or the top of an installed package that requires
    Gymnasium, and never anything from the current folder. Nothing is imported to find this out.
    """
    top, *rest = parts = module.split(".")
    if (
        not all(part.isidentifier() and part != "__main__" for part in parts)
        or top in sys.stdlib_module_names
    ):
        return None
    spec: ModuleSpec | None = find_spec(top)
    places = (spec.submodule_search_locations or [str(spec.origin)]) if spec else []
    if not places or any(Path(place).parent.resolve() == Path.cwd() for place in places):
        return None
    call = re.compile(rf"register\w*\(\s*(id\s*=\s*)?[\"']{re.escape(env_id)}[\"']".encode())
    for depth in range(len(parts)):
        with suppress(OSError):
            if spec and spec.origin and call.search(Path(spec.origin).read_bytes()):
                return ".".join(parts[: depth + 1])
        if spec and rest[depth:]:  # by its last name, as its package is not imported
            spec = PathFinder.find_spec(rest[depth], list(spec.submodule_search_locations or ()))
    needs = (line for name in packages_distributions().get(top, ()) for line in requires(name) or ())
    return top if any(re.match(r"(gymnasium|pidm)(?![\w-])", line, re.IGNORECASE) for line in needs) else None
