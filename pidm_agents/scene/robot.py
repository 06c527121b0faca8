"""`Robot`: an arm's model, and how a log's columns relate to it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from pidm_agents.base.messages import unknown
from pidm_agents.base.settings import Auto, Checked
from pidm_agents.scene.chain import Model, Vector, signed
from pidm_agents.scene.model_file import read_model

PER_METRE = {"m": 1.0, "cm": 100.0, "mm": 1000.0}
Column = int | str


@dataclass(frozen=True)
class Robot(Checked):
    """What ``robot=`` takes. Each ``"auto"`` is found in the demonstrations, and kept in the settings."""

    model: Any
    """A URDF's or MJCF's path, or ``"so101"``, ``"aloha"`` or ``"panda"``. It is read at once."""
    joints: Auto | tuple[Column, ...] | dict[str, Column] = signed(default="auto")
    """Their columns from base to wrist, written as for ``points``; or a column for each joint's name."""
    units: Literal["auto", "radians", "degrees", "normalized"] | tuple[float, ...] = signed(default="auto")
    """Of those columns. ``"normalized"`` is -100 to 100 between the limits. Or radians or metres per unit,
    for each joint: a negative number reverses it."""
    hands: tuple[str, ...] = ()
    """The link or site at the end of each arm that is used. By default, all arms are."""
    grip: Auto | tuple[Vector, ...] = signed(default="auto")
    """The point between the fingers, as (x, y, z) metres in the hand's frame; or one for each hand."""
    base: tuple[float, ...] = signed(default=(0.0, 0.0, 0.0))
    """Where the model's origin is in the objects' frame and unit: (x, y, z), and maybe (w, x, y, z)."""
    length_unit: Literal["auto", "m", "cm", "mm"] = "auto"
    """Of the objects' positions."""
    zeros: Auto | tuple[float, ...] = signed(default="auto")
    """Radians or metres to add to each joint's reading. ``"auto"``: what the demonstrations show."""
    hand_observed: bool = False
    """Found, not given: whether the actions move an observed hand, which is the first of ``points``."""

    def __post_init__(self) -> None:
        if not isinstance(self.grip, str) and np.ndim(self.grip) == 1:
            object.__setattr__(self, "grip", (self.grip,))
        super().__post_init__()
        object.__setattr__(self, "model", model := _model(self.model, self.hands))
        if len(self.base) not in (3, 7) or not np.isfinite(self.base).all():
            raise ValueError(f"base is (x, y, z), or that and a quaternion (w, x, y, z), not {self.base}")
        if self.base[3:] and abs(np.linalg.norm(self.base[3:]) - 1) > 0.01:
            raise ValueError(f"base ends in {self.base[3:]}, which is no unit quaternion (w, x, y, z)")
        if self.grip != "auto" and not (
            len(self.grip) in (1, len(model.arms)) and np.isfinite(self.grip).all()
        ):
            raise ValueError(f"grip is one (x, y, z), or one for each hand of {model}, not {self.grip}")
        if self.zeros != "auto" and not (
            len(self.zeros) == len(model.joints) and np.isfinite(self.zeros).all()
        ):
            raise ValueError(f"zeros needs a number for each joint of {model}, not {self.zeros}")
        if not isinstance(self.units, str):
            if len(self.units) not in (1, len(model.joints)) or not all(
                0 < abs(u) < np.inf for u in self.units
            ):
                raise ValueError(f"units needs a number other than 0 for each joint of {model}: {self.units}")
        elif self.units == "normalized" and not np.isfinite(model.limits).all():
            raise ValueError(f"normalized units need limits on every joint, and {model.name} lacks some")

    def conversion(self) -> tuple[np.ndarray, np.ndarray]:
        """(joints,) each: the radians or metres per unit of the log, and those at the log's zero."""
        model = cast(Model, self.model)
        zeros = np.zeros(len(model.joints)) + (0 if self.zeros == "auto" else self.zeros)
        if self.units == "normalized":
            return np.ptp(model.limits, axis=0) / 200, zeros + model.limits.mean(axis=0)
        if isinstance(self.units, str):
            return np.where(model.slides | (self.units == "radians"), 1, np.pi / 180), zeros
        return 0 * zeros + self.units, zeros


def as_robot(given: Any) -> "Robot | Auto | None":
    """The setting ``robot``, from any form that a user or a checkpoint gives it in."""
    if given is None or given is False or (isinstance(given, str) and given.strip().lower() == "none"):
        return None
    if isinstance(given, Mapping):
        names = [field.name for field in fields(Robot)]
        for name in given.keys() - names:
            raise ValueError(unknown("field of a robot", name, names))
        return Robot(given.get("model"), **{name: given[name] for name in given if name != "model"})
    if isinstance(given, str) and given == "auto":
        return "auto"
    return given if isinstance(given, Robot) else Robot(given)


def _model(given: Any, hands: tuple[str, ...]) -> Model:
    if isinstance(given, Model | Mapping):
        return given if isinstance(given, Model) else Model(**given)
    if not isinstance(given, str | os.PathLike):
        raise ValueError(f"a robot is a URDF's or MJCF's path, a built-in's name or a Robot, not {given!r}")
    is_name = isinstance(given, str) and Path(given).stem == given
    if (path := Path(given).expanduser()).is_file() and not (is_name and _entry(str(given))):
        return read_model(path, hands)
    if not is_name:
        raise ValueError(f"there is no file {path} for the robot")
    return built_in(str(given), hands)


def built_in(name: str, hands: tuple[str, ...] = ()) -> Model:
    """The arms of a built-in robot that end in `hands`, or else all."""
    if (entry := _entry(name)) is None:
        raise ValueError(
            f"the robot {name!r} is not one of {', '.join(_entries())}; give its URDF or MJCF file"
        )
    model = Model(entry, _entries()[entry]["arms"], _entries()[entry].get("encoder_steps", 0))
    arms = {arm.hand: arm for arm in model.arms}
    for hand in (hand for hand in hands if hand not in arms):
        raise ValueError(unknown(f"hand of {entry}", hand, arms))
    return replace(model, arms=tuple(arms[hand] for hand in hands or arms))


def _entry(name: str) -> str | None:
    plain = name.lower().replace("-", "_")
    return next((key for key, entry in _entries().items() if plain in (key, *entry["aliases"])), None)


@cache
def _entries() -> dict[str, Any]:
    return dict(json.loads(files(__package__).joinpath("robots.json").read_bytes()))
