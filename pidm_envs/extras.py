"""Imports of optional dependencies."""

import importlib
from types import ModuleType

# These libraries are installed without their dependencies. imitation pins an old Gymnasium. gym-aloha would
# bring dm_control and its choice of MuJoCo, and robosuite a keyboard library that needs a compiler.
INSTALL = {
    "imitation": 'pip install ".[baselines]" && pip install --no-deps imitation==1.0.1',
    "aloha": 'pip install ".[aloha]" && pip install --no-deps gym-aloha==0.1.5',
    "robosuite": 'pip install ".[robosuite]" && pip install --no-deps robosuite==1.4.1',
}


class MissingExtraError(ImportError):
    """A feature needs one of the package's extras."""


def require(module: str, extra: str, feature: str) -> ModuleType:
    """Import `module`, or say which extra `feature` needs and how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        install = INSTALL.get(extra, f'pip install ".[{extra}]"')
        raise MissingExtraError(
            f"{feature} needs the '{extra}' extra ({error}). Install it from a clone of pidm with: {install}"
        ) from error
