"""A hash of a user's own class, function or object, so that changing it makes its results stale."""

import hashlib
import inspect
import secrets
from dataclasses import fields
from dis import get_instructions
from types import SimpleNamespace
from typing import Any

import cloudpickle
import torch

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.experiments.sources import own_files


def fingerprint(thing: Any, modules: set[str] | None = None) -> str:
    """Hash `thing` as it is pickled for a worker.

    What the worker would import is pickled by name. Its module is added to `modules`, for `hash_sources`.
    """
    digest = hashlib.sha256()
    try:
        _StablePickler(SimpleNamespace(write=digest.update), set() if modules is None else modules).dump(
            thing
        )
    except Exception:  # pickling runs the object's own code. Its trials fail when they are sent, and say why.
        return secrets.token_hex(8)
    return digest.hexdigest()[:16]


def metadata_fingerprint(demos: Demonstrations) -> str:
    """Hash what an agent can read of `demos` beside the arrays that their ``digest`` covers."""
    apart = ("episodes", "observations", "actions", "name", "source")
    return fingerprint(
        [[getattr(it, key.name) for key in fields(it) if key.name not in apart] for it in (demos, *demos)]
    )


class _StablePickler(cloudpickle.Pickler):
    """Leaves out what differs between two runs of the same code. Its output is never loaded."""

    def __init__(self, file: Any, modules: set[str]) -> None:
        super().__init__(file)
        self.modules = modules

    def persistent_id(self, thing: Any) -> Any:
        if isinstance(thing, str):  # pickle shows which equal strings are one object
            return thing.encode(errors="surrogatepass") + b"text"
        if type(thing) in (set, frozenset):
            return sorted(fingerprint(item, self.modules) for item in thing)
        return None

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, torch.Tensor):  # its pickle holds a memory address
            return tuple, (str(thing.dtype), thing.double().numpy(force=True))
        if inspect.iscode(thing):  # without its file and line, which change whenever a notebook's cell runs
            imported = (step.argval for step in get_instructions(thing) if step.opname == "IMPORT_NAME")
            self.modules.update(filter(own_files, imported))
            return tuple, (thing.co_code, thing.co_names, thing.co_varnames, thing.co_consts)
        if inspect.ismodule(thing):
            self.modules.update(filter(own_files, [thing.__name__]))
        reduced = super().reducer_override(thing)
        if reduced is NotImplemented:
            self.modules.add(str(getattr(thing, "__module__", "builtins")))
        elif inspect.isclass(thing):  # sent whole; the arguments that rebuild it end with a random id
            rebuild, arguments, *state = reduced
            return rebuild, arguments[:-2] if state else arguments, *state
        return reduced
