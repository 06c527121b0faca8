"""A hash of a user's own class, function or object, so that changing it makes its results stale."""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from dataclasses import fields
from dis import get_instructions
from functools import partial
from types import CodeType, MappingProxyType
from typing import Any

import numpy as np
import torch

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.experiments.sources import own_modules

DEPTH = 100  # of objects within objects


def fingerprint(thing: Any, modules: set[str] | None = None) -> str:
    """Where in doubt it differs from run to run, which costs time but never reuses a wrong result.

    What a worker would import goes by its name, and its module is added to `modules`, for `sources`.
    """
    walk = _Walk(set() if modules is None else modules)
    return hashlib.sha256(repr(walk.parts(thing, DEPTH)).encode()).hexdigest()[:16]


def labels(demos: Demonstrations) -> str:
    """The fingerprint of what an agent can learn from `demos` beside the arrays of their ``digest``."""
    apart = ("episodes", "observations", "actions", "name", "source")
    return fingerprint(
        [[getattr(it, key.name) for key in fields(it) if key.name not in apart] for it in (demos, *demos)]
    )


class _Walk:
    def __init__(self, modules: set[str]) -> None:
        self.modules = modules
        self.met: dict[int, tuple[int, Any]] = {}  # each object is kept, so that no other gets its id

    def parts(self, thing: Any, depth: int) -> Any:
        def each(*things: Any) -> list[Any]:
            return [self.parts(part, depth - 1) for part in things]

        if isinstance(thing, str | bytes | int | float | None):
            return thing
        if not depth:
            return np.random.default_rng().random()
        if isinstance(thing, Demonstrations):
            return thing.digest(), labels(thing)
        if isinstance(thing, torch.Tensor):
            return each(str(thing.dtype), thing.double().numpy(force=True))
        if isinstance(thing, np.ndarray):
            content = each(*thing.flat) if thing.dtype.hasobject else hashlib.sha256(thing.tobytes()).digest()
            return thing.dtype.str, thing.shape, content
        if isinstance(thing, tuple):
            return each(*thing)
        if isinstance(thing, set | frozenset):
            return sorted(map(repr, each(*thing)))
        if inspect.ismodule(thing):
            self.modules |= own_modules([thing.__name__])
            return thing.__name__
        if _is_importable(thing):
            self.modules.add(thing.__module__)
            return thing.__module__, thing.__qualname__
        if inspect.iscode(thing):
            self.modules |= own_modules(
                i.argval for i in get_instructions(thing) if i.opname == "IMPORT_NAME"
            )
        if id(thing) in self.met:
            return "as", self.met[id(thing)][0]
        self.met[id(thing)] = len(self.met), thing
        return each(*_made_of(thing))


def _made_of(thing: Any) -> list[Any]:
    """The parts of what is sent to a worker whole, such as a class from a script or a notebook."""
    if isinstance(thing, list):
        return thing
    if isinstance(thing, dict | MappingProxyType):
        return list(thing.items())
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, staticmethod | classmethod) or inspect.ismethod(thing):
        return [thing.__func__, getattr(thing, "__self__", None)]
    if isinstance(thing, property):
        return [thing.fget, thing.fset]
    if inspect.iscode(thing):
        return [thing.co_code, thing.co_names, thing.co_varnames, thing.co_consts]
    if inspect.isfunction(thing):
        used = [thing.__globals__.get(name) for name in _names(thing.__code__)]
        closure = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, used, closure]
    if inspect.isclass(thing):
        own = vars(thing).items()
        kept = [(k, v) for k, v in own if k != "_abc_impl" and (k[:2] != "__" or inspect.isfunction(v))]
        return [thing.__qualname__, thing.__bases__, kept]
    if "__wrapped__" in getattr(thing, "__dict__", ()):  # such as a cached function
        return [type(thing), thing.__wrapped__]
    try:
        return [list(part) if isinstance(part, Iterator) else part for part in thing.__reduce_ex__(4)]
    except Exception:  # pickling runs the object's own code
        return [repr(thing), getattr(thing, "__dict__", None)]


def _names(code: CodeType) -> list[str]:
    inner = [name for part in code.co_consts if inspect.iscode(part) for name in _names(part)]
    return [*code.co_names, *inner]


def _is_importable(thing: Any) -> bool:
    """Whether pickle sends it as a name."""
    if not (inspect.isclass(thing) or inspect.isroutine(thing)):
        return False
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", "")
    if module == "__main__" or module not in sys.modules:
        return False
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is thing
