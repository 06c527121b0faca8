"""A hash of a user's own code or object, so that changing it makes its results stale."""

import hashlib
import inspect
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.demonstrations import Demonstrations

DEPTH = 6  # of objects within objects; any deeper go by their repr


def fingerprint(thing: Any) -> str:
    """Where in doubt it differs from run to run, which costs time but never reuses a wrong result."""
    return hashlib.sha256(repr(_parts(thing, DEPTH)).encode()).hexdigest()[:16]


def _parts(thing: Any, depth: int) -> Any:
    def each(*things: Any) -> list[Any]:
        return [_parts(part, depth - 1) for part in things]

    if isinstance(thing, Demonstrations):
        return thing.digest()
    if isinstance(thing, np.ndarray):
        return thing.tolist()
    if not depth or isinstance(thing, str | int | float | None):
        return thing
    if isinstance(thing, dict | list | tuple):
        return each(*thing, *thing.values()) if isinstance(thing, dict) else each(*thing)
    if isinstance(thing, partial):
        return each(thing.func, thing.args, thing.keywords)
    if inspect.iscode(thing):
        return thing.co_code, thing.co_names, each(*thing.co_consts)
    if inspect.isfunction(thing):
        cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
        closure = [cell.cell_contents for name, cell in cells if name != "__class__"]
        return _source(thing), each(thing.__code__, thing.__defaults__, thing.__kwdefaults__, *closure)
    if inspect.isclass(thing):
        own = {k: v for k, v in vars(thing).items() if k in ("__init__", "__call__") or not k.startswith("_")}
        source = _source(thing)
        return (
            thing.__qualname__,
            source,
            None if source and "<locals>" not in thing.__qualname__ else each(own),
        )
    return each(type(thing), vars(thing)) if getattr(thing, "__dict__", None) else repr(thing)


def _source(thing: Any) -> str | None:
    """The hash of the file that defines it. What was typed at a prompt has none."""
    with suppress(OSError, TypeError):
        return hashlib.sha256(Path(inspect.getfile(thing)).read_bytes()).hexdigest()
    return None
