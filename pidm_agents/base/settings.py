"""Settings as frozen dataclasses that check themselves, built from a preset and a user's values."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, Literal, TypeVar, get_type_hints

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from pidm_agents.base.messages import unknown

Auto = Literal["auto"]
S = TypeVar("S", bound="Checked")
WORDS = {  # for pydantic's kinds of error
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "True or False",
    "string_type": "text",
    "dict_type": "a table",
}


def positive(default: Any) -> Any:
    """A setting whose numbers must be above zero. All others may also be zero."""
    return field(default=default, metadata={"positive": True})


@dataclass(frozen=True)
class Checked:
    """A dataclass that validates its values against their annotations, and refuses negative numbers."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            given, strict = getattr(self, setting.name), "positive" in setting.metadata
            value = _validate(setting.name, given, _hints(type(self))[setting.name])
            numbers = () if "signed" in setting.metadata else value if isinstance(value, tuple) else (value,)
            if any(
                type(n) in (int, float) and not (0 < n < math.inf or (n == 0 and not strict)) for n in numbers
            ):
                raise ValueError(
                    f"{setting.name} must be {'above 0' if strict else '0 or more'}, not {given!r}"
                )
            object.__setattr__(self, setting.name, value)


def build(
    kind: type[S], presets: Mapping[str, Mapping[str, Any]], preset: str | None, given: Mapping[str, Any]
) -> S:
    """The defaults of `kind`, then the preset's values, then those `given`."""
    if preset not in (None, "default") and preset not in presets:
        raise ValueError(unknown("preset", preset, ["default", *presets]))
    names = [setting.name for setting in fields(kind)]
    for name in given:
        if name not in names:
            raise ValueError(unknown("setting", name, names))
    return kind(**{**presets.get(preset or "default", {}), **given})


def fill_auto(settings: S, **chosen: Any) -> S:
    """`settings` with the `chosen` values in place of those that are still ``"auto"``."""
    return replace(
        settings, **{key: value for key, value in chosen.items() if getattr(settings, key) == "auto"}
    )


def _validate(name: str, given: Any, hint: Any) -> Any:
    """`given` as the type `hint`, where that loses nothing. One item may stand for a list of one."""
    plain, wanted = _plain(given), {}
    for form in (plain, given, plain if isinstance(plain, tuple) else (plain,)):
        try:
            return _adapter(hint).validate_python(form)
        except ValidationError as error:
            for found in error.errors():
                words = WORDS.get(found["type"], found["msg"].removeprefix("Input should be "))
                of_item = any(isinstance(place, int) for place in found["loc"])
                wanted[f"a list, each item {words}" if of_item else words] = found["type"] != "tuple_type"
    raise ValueError(f"{name} must be {' or '.join(filter(wanted.get, wanted))}, not {given!r}")


def _plain(value: Any) -> Any:
    """Python's own form of what NumPy, JSON and TOML give."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(_plain, value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)
_adapter = cache(lambda hint: TypeAdapter(hint, config=ConfigDict(strict=True, arbitrary_types_allowed=True)))
