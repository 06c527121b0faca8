"""Checks of what an environment is given."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_integer(name: str, value: Any, low: int, high: int) -> int:
    """`value` as an int, if it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return int(value)


def check_choice(name: str, value: Any, choices: Sequence[str | None]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def check_amount(name: str, value: Any, most: float) -> None:
    """Refuse anything but a number from 0 to `most`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= most:
        raise ValueError(f"{name} must be a number from 0 to {most:g}, not {value!r}")


def read_action(action: Any, count: int) -> list[float]:
    """The action's `count` finite numbers, as Python floats, which are faster than so small an array."""
    array = np.asarray(action, dtype=np.float64)
    if array.shape != (count,):
        raise ValueError(f"action must have shape {(count,)}, not {array.shape}")
    values: list[float] = array.tolist()
    if not math.isfinite(sum(values)):
        raise ValueError("action must be finite, but NaN or infinity was given; check what produced it")
    return values


def read_sticks(action: Any, count: int) -> list[float]:
    """The action clipped to [-1, 1]."""
    return [-1.0 if value < -1.0 else 1.0 if value > 1.0 else value for value in read_action(action, count)]
