"""The settings that every agent has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from pidm_agents.base.settings import Auto, Checked, positive
from pidm_agents.scene.robot import Robot, as_robot
from pidm_agents.scene.vision.known_camera import CameraCalibration, as_cameras

MAX_WINDOW, MAX_SIDE, MAX_COMPONENTS = 1000, 1024, 1024
SIGNED = {"signed": True}  # columns may count from the end


@dataclass(frozen=True)
class Settings(Checked):
    """How every agent reads its data. A value of ``"auto"`` is chosen from the data and the spaces."""

    standardize: bool = True
    """Give each observation column zero mean and unit spread, and drop constant ones."""
    ignore: tuple[int, ...] | Auto = "auto"
    """Observation columns to leave out. ``"auto"``: those that are noise and say nothing of the action."""
    match_on: tuple[int, ...] | Auto = "auto"
    """Observation columns on which neighbours must agree. ``"auto"``: the environment's, or one-way flags."""
    clip_actions: bool = False
    """Clip recorded actions to the bounds of the action space before training."""
    history: int | Literal["all"] = positive(1)
    """How many of the latest observations the agent sees, or ``"all"`` for the whole episode."""
    history_actions: bool = True
    """Whether a history also holds the actions that were executed between those observations."""
    history_stride: int = positive(1)
    """Steps between the observations of a history of n."""
    encoder: str = "auto"
    """What reads images: ``"pixels"``, ``"motion"``, ``"objects"``, a Hugging Face model's name or folder, or
    a module. ``"auto"``: objects for PIDM on an arm, and else pixels."""
    encoder_size: int | Auto = positive("auto")
    """The side of the images that the encoder gets. ``"auto"``: 16 for pixels, else its own choice."""
    encoder_processor: bool = True
    """Whether a Hugging Face model's own processor prepares its images. Checkpoint version 2 used none."""
    components: int = positive(64)
    """How many principal components of an image's embedding stand for it."""
    points: tuple[str | tuple[int | str, ...], ...] | Auto = field(default="auto", metadata=SIGNED)
    """Positions, the hand's first: ``["0:3", "goal"]`` or ``"0:3; goal"``. ``[]``: none."""
    angles: tuple[int | str, ...] | dict[int | str, float] | Auto = field(default="auto", metadata=SIGNED)
    """Columns that wrap, as ``[4]`` in radians or with their periods, as ``{4: 360}``. ``[]``: none."""
    robot: Robot | Auto | None = "auto"
    """A URDF's or MJCF's path, a built-in's name or a `Robot`. ``"auto"``: the one that the environment or
    the dataset names, if it fits."""
    cameras: dict[str, CameraCalibration] | None = None
    """Known calibrations for the encoder ``"objects"``, by the pictures' keys. The others are found."""
    max_change: float | tuple[float, ...] | None = positive(None)
    """The most that an action may change in a step, in its own units: one number, or one for each column."""
    action_range: Literal["space", "demonstrated"] = "space"
    """Keep actions inside the action space, or also to the range, or the ids, that were demonstrated."""

    def __post_init__(self) -> None:
        for name in ("points", "angles"):
            object.__setattr__(self, name, _listed(getattr(self, name), name))
        object.__setattr__(self, "robot", as_robot(self.robot))
        object.__setattr__(self, "cameras", as_cameras(self.cameras))
        super().__post_init__()
        if self.encoder_size != "auto" and self.encoder_size > MAX_SIDE:
            raise ValueError(f"encoder_size is at most {MAX_SIDE}, not {self.encoder_size}")
        if self.components > MAX_COMPONENTS:
            raise ValueError(f"components is at most {MAX_COMPONENTS}, not {self.components}")
        if self.history != "all" and self.history * self.history_stride > MAX_WINDOW:
            raise ValueError(f"a history spans at most {MAX_WINDOW} steps; for more, use history='all'")


def _listed(given: Any, name: str) -> Any:
    """Points or angles as a list, from the forms that are easier to type."""
    if given is None or given is False or (isinstance(given, str) and given.strip().lower() == "none"):
        return ()
    if isinstance(given, str) and given != "auto":
        text = given.strip()
        if text.startswith("["):
            raise ValueError(f"{name} is the text {given!r}, not a list; write it as in '0:3; 4:7'")
        return tuple(part.strip() for part in text.split(";") if part.strip())
    if isinstance(given, Mapping):
        return {_item(column, name): _item(period, name) for column, period in given.items()}
    return _item(given, name)


def _item(item: Any, name: str) -> Any:
    """Slices as text, and NumPy's numbers as Python's."""
    if isinstance(item, list | tuple):
        return [_item(part, name) for part in item]
    if not isinstance(item, slice):
        return item.item() if isinstance(item, np.generic) else item
    if item.step not in (None, 1):
        raise ValueError(f"{name} has {item}, with a step; list those columns, as in [0, 2, 4]")
    return ":".join("" if end is None else str(end) for end in (item.start, item.stop))
