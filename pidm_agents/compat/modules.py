"""The module paths of release 0.1.0. Importing one gives what has taken its place."""

import pkgutil
import sys
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

PACKAGE = "pidm_agents"
# Each old module, and the modules that hold its names now.
MOVED = {
    "agent": ["core.agent"],
    "algorithms.control": ["algorithms.pidm.control"],
    "algorithms.demonstrator": ["algorithms.pidm.demonstrator"],
    "algorithms.detours": ["algorithms.pidm.detours"],
    "algorithms.pidm_defaults": ["algorithms.pidm.selection"],
    "algorithms.predictors": ["algorithms.pidm.predictors", "algorithms.pidm.parts"],
    "checkpoint": ["io.checkpoint"],
    "data.formats.table": ["data.formats.sheet"],
    "data.table": ["data.dataset"],
    "evaluation": ["core.evaluation"],
    "films": ["base.gif"],
    "hints": ["base.messages"],
    "history": ["preprocess.history"],
    "intervals": ["base.intervals"],
    "nn.actions": ["preprocess.actions"],
    "nn.features": ["preprocess.features"],
    "nn.fitted": ["preprocess.buffers"],
    "policy": ["core.policy"],
    "preparation": ["preprocess.preparation"],
    "registry": ["core.registry", "base.plugins"],
    "rollout": ["core.rollout"],
    "seeding": ["base.seeding"],
    "settings": ["base.settings", "preprocess.settings", "nn.settings"],
    "tasks": ["data.tasks"],
    "tensor_file": ["io.tensor_file"],
    "vision": [],
    "vision.cache": ["preprocess.embedding_cache"],
    "vision.encoders": ["preprocess.encoders"],
    "vision.shifts": ["algorithms.pidm.view_shift"],
    "vision.sight": ["preprocess.images", "io.observations"],
}
# Names that changed. Several classes stand for one that inherits from them all.
_POLICY = {"Policy": "compat.agent:ReleasedPolicy core.policy:FeaturePolicy"}
RENAMED = {
    "agent": _POLICY,
    "policy": _POLICY,
    "vision.sight": {"Sight": "preprocess.images:ImageFeatures"},
    "data.formats.table": {"Table": "data.formats.sheet:Sheet"},
    "data.table": {"Table": "data.dataset:Dataset"},
    "nn.fitted": {"Fitted": "preprocess.buffers:BufferModule"},
}


class MovedModules(MetaPathFinder, Loader):
    """Answers Python's search for a module in `MOVED`."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, old = fullname.partition(".")
        if package == PACKAGE and old in MOVED:
            return ModuleSpec(fullname, self, is_package=not MOVED[old])
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.partition(".")[2]
        homes = [import_module(f"{PACKAGE}.{new}") for new in MOVED[old]]
        if len(homes) == 1 and old not in RENAMED:
            sys.modules[module.__name__] = homes[0]
            return
        for home in reversed(homes):
            vars(module).update({name: item for name, item in vars(home).items() if name[0] != "_"})
        for name, new in RENAMED.get(old, {}).items():
            setattr(module, name, _resolve(name, new))


@cache
def _resolve(name: str, paths: str) -> Any:
    found = tuple(pkgutil.resolve_name(f"{PACKAGE}.{path}") for path in paths.split())
    return found[0] if len(found) == 1 else type(name, found, {"__module__": __name__})
