"""Imports of optional dependencies."""

import importlib
from types import ModuleType


class MissingExtraError(ImportError):
    """A feature needs one of the package's extras."""


def require(module: str, extra: str, feature: str) -> ModuleType:
    """Import `module`, or say which extra `feature` needs and how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs the '{extra}' extra ({error}). "
            f'Install it from a clone of pidm with: pip install ".[{extra}]"'
        ) from error
