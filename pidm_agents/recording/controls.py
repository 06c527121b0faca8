"""From what a player holds down to an action of any `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

DEAD_ZONE = 0.15  # of a gamepad's stick
ARROWS = ("left", "right", "up", "down")
CHARACTERS = tuple("1234567890" + string.ascii_lowercase)
MOUSE_BUTTONS = ("left-click", "right-click", "middle-click")
PAD_BUTTONS = ("pad-a", "pad-b", "pad-x", "pad-y", "pad-lb", "pad-rb")
KEYS = (*ARROWS, *CHARACTERS, *MOUSE_BUTTONS, *PAD_BUTTONS)

Binding = tuple[str, ...]  # keys that do the same
_ONE_STICK = [(("left", "a"), ("right", "d")), (("up", "w"), ("down", "s"))]
_MANY_AXES = [
    ((lower,), (higher,))
    for lower, higher in map(str.split, [
        "a d", "s w", "left right", "down up", "q e", "z x", "c v", "f r", "g t", "h y", "j u", "k i", "l o",
        "1 2", "3 4", "5 6", "7 8", "9 0",
    ])
]  # fmt: skip


@dataclass(frozen=True)
class Inputs:
    """The devices during one frame. Sticks and the pointer run from −1 to 1, rightwards and downwards."""

    held: frozenset[str] = frozenset()  # down now, or tapped since the last frame
    pressed: frozenset[str] = frozenset()  # went down since the last frame
    sticks: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)  # left x and y, then right x and y
    pointer: tuple[float, float] = (0.0, 0.0)  # over the picture


class Controls(Protocol):
    """A way of playing one action space."""

    help: list[str]

    def reset(self) -> None:
        """Forget the last episode."""

    def touched(self, inputs: Inputs) -> bool:
        """Whether the player is using a control."""

    def action(self, inputs: Inputs) -> Any:
        """The action for this frame, or `None` to wait for the player."""


def make_controls(
    space: spaces.Space,
    *,
    keys: str | None = None,
    mouse: bool | None = None,
    invert: Sequence[int] = (),
    rest: int | None = None,
) -> Controls:
    """The controls for `space`. The options are those of `record`."""
    if rest is not None and not isinstance(space, spaces.Discrete):
        raise ValueError(f"--rest is for Discrete actions, but these are {space}")
    if mouse and not isinstance(space, spaces.Box):
        raise ValueError(f"--mouse points for Box actions, but these are {space}; its buttons always work")
    if invert and not isinstance(space, spaces.Box | spaces.MultiDiscrete):
        raise ValueError(f"--invert is for Box and MultiDiscrete actions; reorder {space} with --keys")
    if isinstance(space, spaces.Box):
        return BoxControls(space, _Axes(int(np.prod(space.shape)), keys, invert), mouse)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscreteControls(space, _Axes(space.nvec.size, keys, invert))
    if isinstance(space, spaces.Discrete):
        return DiscreteControls(space, keys, rest)
    if isinstance(space, spaces.MultiBinary):
        return MultiBinaryControls(space, keys)
    raise ValueError(f"cannot play {space}; wrap it as Box, Discrete, MultiDiscrete or MultiBinary actions")


def _parse_keys(keys: str, count: int, each: int, example: str) -> list[list[str]]:
    """`count` entries of `each` keys, where an empty entry has none."""
    entries = [[key.strip() for key in entry.split("/")] for entry in keys.lower().split(",")]
    if len(entries) != count or any(len(entry) != each and entry != [""] for entry in entries):
        raise ValueError(f"--keys needs {count} entries in the form {example}, not {keys!r}")
    named = [key for entry in entries for key in entry if key]
    for key in named:
        if key not in KEYS:
            others = ", ".join(ARROWS + MOUSE_BUTTONS + PAD_BUTTONS)
            raise ValueError(f"--keys names {key!r}; use letters, digits, {others}")
        if named.count(key) > 1:
            raise ValueError(f"--keys names {key!r} twice; give each action its own key")
    return [entry if entry != [""] else [""] * each for entry in entries]


def _buttons(count: int, keys: str | None, leading: Sequence[Binding] = ()) -> list[Binding]:
    """For each of `count` choices: an arrow or a gamepad's button, a character, and a mouse button."""
    if keys is not None:
        return [(key,) if key else () for (key,) in _parse_keys(keys, count, 1, "left,right")]
    if count > len(CHARACTERS):
        raise ValueError(f"{count} actions are more than there are keys; choose some with --keys")
    first = [*leading, *((button,) for button in PAD_BUTTONS)] + [()] * count
    clicks = [(button,) for button in MOUSE_BUTTONS] + [()] * count
    return [(*first[i], CHARACTERS[i], *clicks[i]) for i in range(count)]


def _shown(binding: Binding) -> str:
    return " or ".join(binding) or "no key"


class _Axes:
    """Pairs of keys, and the gamepad's sticks, as numbers from −1 to 1."""

    def __init__(self, count: int, keys: str | None, invert: Sequence[int]) -> None:
        self.pairs: Sequence[tuple[Binding, Binding]] = (_ONE_STICK if count <= 2 else _MANY_AXES)[:count]
        if keys is not None:
            entries = _parse_keys(keys, count, 2, "a/d,w/s")
            self.pairs = [
                ((lower,) if lower else (), (higher,) if higher else ()) for lower, higher in entries
            ]
        if len(self.pairs) < count:
            raise ValueError(
                f"{count} action dimensions are more than there are keys; choose some with --keys"
            )
        if wrong := [axis for axis in invert if not 0 <= axis < count]:
            raise ValueError(
                f"--invert names dimension {wrong[0]}, but there are dimensions 0 to {count - 1}"
            )
        self.signs = np.array([-1.0 if axis in invert else 1.0 for axis in range(count)])
        # Two actions lie in the picture, where y grows downwards. With more, forwards and up are positive.
        self.device_signs = self.signs * [-1 if count > 2 and axis in (1, 3) else 1 for axis in range(count)]

    def keyed(self, down: frozenset[str]) -> np.ndarray:
        """−1, 0 or 1 for each axis."""
        return self.signs * [down.isdisjoint(lower) - down.isdisjoint(higher) for lower, higher in self.pairs]

    def tilted(self, inputs: Inputs) -> np.ndarray:
        """The sticks' deflection on each axis, from −1 to 1."""
        tilt = np.zeros(len(self.pairs))
        tilt[: len(inputs.sticks)] = inputs.sticks[: len(tilt)]
        return self.device_signs * np.where(np.abs(tilt) < DEAD_ZONE, 0.0, tilt)

    def describe(self, axis: int, low: str, high: str) -> str:
        """The help line for one axis, whose keys give the values `low` and `high`."""
        lower, higher = self.pairs[axis][:: int(self.signs[axis])]
        stick = ("left stick x", "left stick y", "right stick x", "right stick y")[axis : axis + 1]
        return f"action[{axis}]:  {_shown(lower)} = {low},  {_shown(higher)} = {high}" + "".join(
            f"  ({name})" for name in stick
        )


class BoxControls:
    """Keys and sticks push each dimension from rest to a bound. The pointer can set two of them."""

    def __init__(self, space: spaces.Box, axes: _Axes, mouse: bool | None) -> None:
        self._space, self._axes = space, axes
        low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
        low, high = np.where(low > -1e30, low, -np.inf), np.where(high < 1e30, high, np.inf)
        nearest = np.clip(0.0, low, high)
        self._low = np.where(np.isfinite(low), low, nearest - 1)
        self._high = np.where(np.isfinite(high), high, nearest + 1)
        self._rest = np.where(nearest == 0, 0.0, (self._low + self._high) / 2)
        if mouse is None:  # two actions that are never negative are most often a position
            mouse = len(low) == 2 and bool((low >= 0).all())
        # With a second stick's worth of actions, the keys move and the mouse takes that stick.
        self._pointed = list(range(len(low))[slice(2, 4) if len(low) >= 4 else slice(2)]) if mouse else []
        self.help = [
            f"action[{axis}]:  mouse {'xy'[self._pointed.index(axis)]}, from {low:g} to {high:g}"
            if axis in self._pointed
            else axes.describe(axis, f"{low:g}", f"{high:g}")
            for axis, (low, high) in enumerate(zip(self._low, self._high, strict=True))
        ]
        self.help += (
            ["Click to start. To take over from a policy, hold the button."]
            if mouse
            else ["Hold Shift for half strength."]
        )

    def reset(self) -> None:
        """Nothing carries over."""

    def touched(self, inputs: Inputs) -> bool:
        if self._pointed and "left-click" in inputs.pressed | inputs.held:
            return True
        return bool(np.delete(self._push(inputs), self._pointed).any())

    def _push(self, inputs: Inputs) -> np.ndarray:
        keyed = self._axes.keyed(inputs.held) * (0.5 if "shift" in inputs.held else 1.0)
        return np.where(keyed != 0, keyed, self._axes.tilted(inputs))

    def action(self, inputs: Inputs) -> np.ndarray:
        push = self._push(inputs)
        action = self._rest + push * np.where(push > 0, self._high - self._rest, self._rest - self._low)
        for axis, position in zip(self._pointed, inputs.pointer, strict=False):
            share = (1 + self._axes.device_signs[axis] * position) / 2
            action[axis] = self._low[axis] + share * (self._high[axis] - self._low[axis])
        if not np.issubdtype(self._space.dtype, np.floating):
            action = np.round(action)
        return np.clip(action, self._low, self._high).astype(self._space.dtype).reshape(self._space.shape)


class MultiDiscreteControls:
    """Two or three choices follow the keys held. More are a dial that each press turns by one."""

    def __init__(self, space: spaces.MultiDiscrete, axes: _Axes) -> None:
        self._space, self._axes = space, axes
        self._counts = space.nvec.ravel().astype(np.int64)
        self.help = [
            axes.describe(axis, *(("one less", "one more") if n > 3 else (str(first), str(first + n - 1))))
            for axis, (first, n) in enumerate(zip(space.start.ravel(), self._counts, strict=True))
        ]
        self.reset()

    def reset(self) -> None:
        self._values = (self._counts - 1) // 2
        self._tilt = np.zeros(len(self._counts))

    def touched(self, inputs: Inputs) -> bool:
        return bool(self._axes.keyed(inputs.held).any() or np.round(self._axes.tilted(inputs)).any())

    def action(self, inputs: Inputs) -> np.ndarray:
        tilt = np.round(self._axes.tilted(inputs))
        held = (self._counts - 1) // 2 + np.sign(self._axes.keyed(inputs.held) + tilt)
        turned = self._values + np.sign(self._axes.keyed(inputs.pressed) + tilt * (tilt != self._tilt))
        self._values = np.clip(np.where(self._counts > 3, turned, held), 0, self._counts - 1)
        self._tilt = tilt
        return (self._space.start + self._values.reshape(self._space.shape)).astype(self._space.dtype)


class DiscreteControls:
    """A key an action. With none held, two actions repeat the last, three take the middle, and more wait."""

    def __init__(self, space: spaces.Discrete, keys: str | None, rest: int | None) -> None:
        self._ids = range(int(space.start), int(space.start + space.n))
        count = len(self._ids)
        if rest is not None and rest not in self._ids:
            raise ValueError(f"--rest is {rest}, but the actions are {self._ids[0]} to {self._ids[-1]}")
        arrows = {2: ["left", "right"], 3: ["left", "down", "right"]}.get(
            count, ["left", "down", "right", "up"]
        )
        self._bindings = _buttons(count, keys, [(arrow,) for arrow in arrows])
        if keys is None and count == 3:  # the right button goes right
            self._bindings[1:] = ("down", "2", "middle-click"), ("right", "3", "right-click")
        self._rest = self._ids[1] if rest is None and count == 3 else rest
        self._turn_based = self._rest is None and count > 3
        unheld = "the task waits" if self._turn_based else "the last action repeats"
        self.help = [
            f"action {i}:  {_shown(keys)}" for i, keys in zip(self._ids, self._bindings, strict=True)
        ]
        self.help.append(f"With no key, {unheld if self._rest is None else f'action {self._rest} is taken'}.")
        self.reset()

    def reset(self) -> None:
        self._last: int | None = None
        self._stick: frozenset[str] = frozenset()

    def _down(self, down: frozenset[str]) -> list[int]:
        return [i for i, keys in zip(self._ids, self._bindings, strict=True) if not down.isdisjoint(keys)]

    def touched(self, inputs: Inputs) -> bool:
        return bool(self._down(inputs.held | _stick_arrows(inputs)))

    def action(self, inputs: Inputs) -> int | None:
        stick = _stick_arrows(inputs)
        fresh, held = self._down(inputs.pressed | (stick - self._stick)), self._down(inputs.held | stick)
        self._stick = stick
        if self._turn_based:
            return fresh[0] if fresh else None
        if fresh or (held and self._last not in held):  # the newest key wins
            self._last = (fresh or held)[0]
        return self._last if held or self._rest is None else self._rest


def _stick_arrows(inputs: Inputs) -> frozenset[str]:
    """The arrow that the left stick is closest to, if it is pushed half way."""
    x, y = inputs.sticks[:2]
    tilt, arrow = max(zip((-x, x, -y, y), ARROWS, strict=True))
    return frozenset([arrow] if tilt > 0.5 else [])


class MultiBinaryControls:
    """A key a bit, which is 1 while the key is down."""

    def __init__(self, space: spaces.MultiBinary, keys: str | None) -> None:
        self._space = space
        self._bindings = _buttons(int(np.prod(space.shape)), keys)
        self.help = [f"action[{bit}]:  hold {_shown(keys)}" for bit, keys in enumerate(self._bindings)]

    def reset(self) -> None:
        """Nothing carries over."""

    def touched(self, inputs: Inputs) -> bool:
        return bool(self.action(inputs).any())

    def action(self, inputs: Inputs) -> np.ndarray:
        bits = [not inputs.held.isdisjoint(keys) for keys in self._bindings]
        return np.array(bits, dtype=self._space.dtype).reshape(self._space.shape)
