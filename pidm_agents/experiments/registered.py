"""Sending the predictors and formats that were registered in this process to a worker.

Any agent may use any of them, so all are sent. One that cannot be pickled fails only the trials that use it.
"""

import pickle
from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

import cloudpickle

from pidm_agents.algorithms.pidm.predictors import PREDICTORS
from pidm_agents.data.formats.registry import FORMATS

REGISTRIES = {registry.kind: registry for registry in (PREDICTORS, FORMATS)}
Packed = Mapping[tuple[str, str], bytes]  # by kind and name


def pack() -> Packed:
    """All that is registered, each pickled alone."""
    packed = {}
    for kind, registry in REGISTRIES.items():
        for name, item in registry.registered.items():
            try:
                packed[kind, name] = cloudpickle.dumps(item)
            except Exception as error:  # pickling runs the object's own code
                packed[kind, name] = pickle.dumps(partial(_refuse, kind, name, str(error)))
    return packed


def unpack(packed: Packed) -> None:
    """Register in this process what was packed."""
    for (kind, name), content in packed.items():
        try:
            REGISTRIES[kind].registered[name] = pickle.loads(content)
        except Exception as error:  # such as a module that this machine lacks
            REGISTRIES[kind].registered[name] = partial(_refuse, kind, name, str(error))


def _refuse(kind: str, name: str, cause: str, /, *_: Any, **__: Any) -> NoReturn:
    raise ValueError(f"the {kind} {name!r} cannot be sent to a worker ({cause}); install it as a plug-in")
