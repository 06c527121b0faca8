"""What the running LeRobot command knows, and does not pass to a plug-in.

A policy is told neither the number of updates, nor the chosen episodes, nor the robot's names and units. A
teleoperator cannot end an episode. These are variables of the functions that call us, so they are read there.
"""

import inspect
from collections.abc import Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def callers() -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the variables of each of LeRobot's functions that is under way, the innermost first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if (
            frame.f_globals.get("__package__", "")
            and frame.f_globals["__package__"].split(".")[0] == "lerobot"
        ):
            yield frame.f_code.co_name, dict(frame.f_locals)


def running(kind: type[T]) -> T | None:
    """The configuration of the command, if it is of this `kind`."""
    return next((own["cfg"] for _, own in callers() if isinstance(own.get("cfg"), kind)), None)
