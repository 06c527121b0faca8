"""Settings that agents share, and how presets and a user's values become one checked dataclass."""

import math
import os
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from pidm_agents.base.messages import unknown

MAX_WINDOW, MAX_SIDE, MAX_COMPONENTS = 1000, 1024, 1024

Auto = Literal["auto"]
S = TypeVar("S", bound="Checked")


_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def positive(default: Any) -> Any:
    """A setting whose numbers must be above zero. All others may also be zero."""
    return field(default=default, metadata={"positive": True})


@dataclass(frozen=True)
class Checked:
    """A dataclass that holds its values to their annotations, and its numbers to 0 or more."""

    def __post_init__(self) -> None:
        hints = _hints(type(self))
        for setting in fields(self):
            given = getattr(self, setting.name)
            try:
                value = _convert(given, hints[setting.name])
            except TypeError:
                raise ValueError(
                    f"{setting.name} must be {_describe(hints[setting.name])}, not {given!r}"
                ) from None
            strict = setting.metadata.get("positive", False)
            numbers = () if "signed" in setting.metadata else value if isinstance(value, tuple) else (value,)
            for number in numbers:
                if type(number) in (int, float) and not (0 <= number < math.inf and (number or not strict)):
                    raise ValueError(
                        f"{setting.name} must be {'above 0' if strict else '0 or more'}, not {given!r}"
                    )
            object.__setattr__(self, setting.name, value)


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
    encoder: str = "pixels"
    """What reads images: ``"pixels"``, or a Hugging Face model's name or folder. Or pass your own module."""
    encoder_size: int | Auto = positive("auto")
    """The side that images are resized to for the encoder. ``"auto"``: 16 for pixels, else their own."""
    components: int = positive(64)
    """How many principal components of an image's embedding stand for it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder_size != "auto" and self.encoder_size > MAX_SIDE:
            raise ValueError(f"encoder_size is at most {MAX_SIDE}, not {self.encoder_size}")
        if self.components > MAX_COMPONENTS:
            raise ValueError(f"components is at most {MAX_COMPONENTS}, not {self.components}")
        if self.history != "all" and self.history * self.history_stride > MAX_WINDOW:
            raise ValueError(f"a history spans at most {MAX_WINDOW} steps; for more, use history='all'")


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """The network and its training, the same for PIDM and the baselines."""

    hidden: tuple[int, ...] | Auto = positive("auto")
    """Widths of the hidden layers. ``"auto"``: two of 128, or of 256 past four continuous columns."""
    encoder_layers: tuple[int, ...] = positive(())
    """Widths of an encoder, ending in batch norm, that reads every state before the hidden layers."""
    recurrent: bool = False
    """With a history of n steps, make the first hidden layer an LSTM over them."""
    history_dropout: float = 0.0
    """The share of a history's numbers that is zeroed in training."""
    fourier_features: int | Auto = "auto"
    """Random frequencies added to the state. ``"auto"``: 64 where actions steer across a plane, else none."""
    jitter: float = 0.03
    """Noise added to continuous columns in training: a share of their spread, if they are standardised."""
    image_jitter: float = 0.6
    """The same for the components of images, whose mean square is 1."""
    squash: bool = False
    """End in tanh, stretched to the action bounds, instead of clipping."""
    loss: Literal["mse", "l1"] = "mse"
    """For continuous actions. Discrete ones use cross-entropy."""
    updates: int | Auto = positive("auto")
    """Gradient updates. ``"auto"``: 500 for each continuous column, from 1,000 to 4,000."""
    batch_size: int = positive(256)
    learning_rate: float = positive(5e-3)
    """Adam's first rate. It moves in a straight line to `final_learning_rate`."""
    final_learning_rate: float = 0.0
    decay_fraction: float = positive(1.0)
    """The share of the updates after which the rate stays at its final value."""
    max_grad_norm: float = 0.0
    """Gradients are clipped to this length. 0 leaves them."""
    tensorboard_log: str | None = None
    """A folder for TensorBoard logs."""

    @property
    def uses_lstm(self) -> bool:
        """Whether `recurrent` has a window of steps to work on."""
        return self.recurrent and self.history not in (1, "all")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.uses_lstm and not self.hidden:
            raise ValueError("recurrent needs at least one hidden layer")
        if self.history_dropout >= 1:
            raise ValueError(f"history_dropout must be below 1, not {self.history_dropout}")
        if self.encoder_layers and self.batch_size < 2:
            raise ValueError("the encoder's batch norm needs a batch_size of 2 or more")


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


def _convert(value: Any, hint: Any) -> Any:
    """`value` as the type `hint`, where that loses nothing: JSON and TOML have lists, not tuples."""
    origin, options = get_origin(hint), get_args(hint)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if origin in (Union, types.UnionType):
        for option in options:
            try:
                return _convert(value, option)
            except TypeError:
                continue
    elif origin is Literal:
        if isinstance(value, str) and value in options:
            return value
    elif origin is tuple:
        items = value if isinstance(value, list | tuple | range) else [value]
        return tuple(_convert(item, options[0]) for item in items)
    elif type(value) is (origin or hint):
        return value
    elif (hint, type(value)) == (float, int) or ((hint, type(value)) == (int, float) and value.is_integer()):
        return hint(value)
    elif hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError


def _describe(hint: Any) -> str:
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(map(_describe, options))
    if origin is Literal:
        return " or ".join(map(repr, options))
    if origin is tuple:
        return "a list of whole numbers" if options[0] is int else "a list of names"
    words = {int: "a whole number", float: "a number", bool: "True or False", str: "text", dict: "a table"}
    return words.get(origin or hint, "None")
