"""The options that every navigation environment takes, and their checks."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from pidm_envs.arguments import check_amount, check_choice, check_integer

MAX_NOISE = 10.0
MAX_DISTRACTORS = 10_000
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 16, 2000


@dataclass(frozen=True)
class Options:
    """The defaults reproduce the published recordings."""

    noise: float = 0.2
    """Standard deviation of the Gaussian noise added to each axis of the action."""
    clip_noise: bool = False
    """Clip action plus noise to [-1, 1], as the paper's equation 58 does. The dead zone stays."""
    random_start: bool = False
    """Start each episode at a random reachable place."""
    random_goals: bool = False
    """Move every goal to a random reachable place for each episode."""
    distractors: int = 0
    """How many irrelevant features to append to the state, on the scale of a position."""
    distractor_kind: str = "independent"
    """``"independent"`` redraws them at every step; ``"walk"`` lets them drift."""
    observation: str = "state"
    """``"state"`` or ``"pixels"``."""
    image_size: int = 84
    """The side of a pixel observation."""

    def __post_init__(self) -> None:
        check_amount("noise", self.noise, MAX_NOISE)
        for name in ("clip_noise", "random_start", "random_goals"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}")
        check_integer("distractors", self.distractors, 0, MAX_DISTRACTORS)
        check_integer("image_size", self.image_size, MIN_IMAGE_SIZE, MAX_IMAGE_SIZE)
        check_choice("distractor_kind", self.distractor_kind, ("independent", "walk"))
        check_choice("observation", self.observation, ("state", "pixels"))
        if self.distractors and self.observation == "pixels":
            raise ValueError(
                "distractors are appended to the state, so pixels cannot show them; "
                "pass distractors=0 or observation='state'"
            )


def read_options(given: dict[str, Any]) -> Options:
    """Check a constructor's keyword arguments."""
    known = [option.name for option in fields(Options)]
    check_names("option", given, [*known, "layout", "size", "render_mode"])
    return Options(**given)


def check_names(kind: str, names: Iterable[str], known: Sequence[str]) -> None:
    """Refuse the first of `names` that is not known, guessing what was meant."""
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            fix = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
            raise ValueError(f"unknown navigation {kind} {name!r}; {fix}")
