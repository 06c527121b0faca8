"""The modules and names of release 0.1.0. Importing one gives what has taken its place."""

import pkgutil
import sys
from collections.abc import Callable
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
# Each module's names that changed or left it.
_POLICY = {"Policy": "core.policy:FeaturePolicy"}
_NETWORK = ("PAPER_NETWORK", "TOUR_NETWORK", "CONTEXT_NETWORK", "size_for")
RENAMED = {
    "agent": _POLICY,
    "algorithms.pidm": {"PAPER_DESIGN": "compat.parts:PAPER_DESIGN"},
    "baselines.gail": {name: f"baselines.on_policy:{name}" for name in ("COPIES", "GeneratorPolicy")},
    "data.formats.table": {"Table": "data.formats.sheet:Sheet"},
    "data.table": {"Table": "data.dataset:Dataset"},
    "export": {
        "FORMAT": "export.layout:FORMAT",
        "VERSION": "export.layout:VERSION",
        "OPSET": "export.graph:OPSET",
        "TOLERANCE": "export.check:TOLERANCE",
    },
    "nn.fitted": {"Fitted": "preprocess.buffers:BufferModule"},
    "nn.networks": {name: f"nn.settings:{name}" for name in _NETWORK},
    "nn.training": {"follow_schedule": "compat.parts:follow_schedule"},
    "policy": _POLICY,
    "registry": {
        "GROUP": "core.registry:AGENTS.group",
        "registered_here": "core.registry:AGENTS.registered.get",
    },
    "vision.sight": {"Sight": "preprocess.images:ImageFeatures"},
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
            setattr(module, name, _resolve(new))


def released_names(module: str) -> Callable[[str], Any]:
    """The ``__getattr__`` of a module that is still there, but has lost the names in `RENAMED`."""
    renamed = RENAMED[module.partition(".")[2]]

    def find(name: str) -> Any:
        if name not in renamed:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return _resolve(renamed[name])

    return find


def _resolve(path: str) -> Any:
    return pkgutil.resolve_name(f"{PACKAGE}.{path}")
