"""Telling what a subclass that was written against release 0.1.0 overrides, and how it calls its base."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any


def overridden(kind: type, base: type, *names: str) -> list[str]:
    """Those of `base`'s methods that `kind` replaces."""
    return [name for name in names if getattr(kind, name) is not getattr(base, name)]


def refuse_overrides(kind: type, base: type, *names: str, instead: str) -> None:
    """Raise where `kind` replaces a method that nothing calls any more."""
    for name in overridden(kind, base, *names):
        raise TypeError(f"{kind.__name__} overrides {name}(), which is no longer called; {instead}")


def accept_table(kind: type, *names: str) -> None:
    """Let these methods of `kind` take their `dataset` as ``table=``."""

    def wrapped(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*arguments: Any, **named: Any) -> Any:
            return method(*arguments, **{"dataset" if k == "table" else k: v for k, v in named.items()})

        return call

    for name in names:
        method = vars(kind).get(name)
        if inspect.isfunction(method) and {"dataset", "table"} & {*inspect.signature(method).parameters} == {
            "dataset"
        }:
            setattr(kind, name, wrapped(method))
