"""Imports of optional dependencies."""

import importlib
from types import ModuleType

# The library imitation pins an old Gymnasium, so it is installed without its dependencies.
INSTALL = {"imitation": 'pip install ".[baselines]" && pip install --no-deps imitation==1.0.1'}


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
