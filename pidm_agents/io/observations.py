"""A user's observations, checked and flattened into the rows that a policy takes."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from gymnasium import spaces

from pidm_agents.data import frames, trees
from pidm_agents.data.alignment import column_order, key_order
from pidm_agents.data.images import channel_axis, is_image, white
from pidm_agents.data.spaces import categories, check_ids, is_single, parts, to_rows
from pidm_agents.data.trees import Tree

WHAT = "the observations"
LARGEST = float(np.finfo(np.float32).max)


class ObservationReader:
    """Reads one observation of `space`, or a batch of them.

    `names` are those of its columns, if a log gave any. `origin` is subtracted from each row, in float64.
    """

    def __init__(
        self, space: spaces.Space, names: Sequence[str] = (), origin: np.ndarray | None = None
    ) -> None:
        self.names, self.origin = names, origin if origin is not None and origin.any() else None
        self.space, self.images = space, [ImageReader(part) for part in parts(space) if is_image(part)]
        is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        self.plain = space.shape if is_vector and self.origin is None else None
        keyed = space.spaces if isinstance(space, spaces.Dict) and self.origin is None else {}
        vectors = all(isinstance(part, spaces.Box) and len(part.shape) == 1 for part in keyed.values())
        self.shapes = {key: part.shape for key, part in keyed.items() if vectors}
        self.ids: tuple[np.ndarray, ...] = ()  # the discrete columns, their first ids and their counts
        if not all(isinstance(part, spaces.Box) for part in parts(space)):
            first, sizes = categories(space)
            self.ids = np.flatnonzero(sizes), first[sizes > 0], sizes[sizes > 0]

    def __call__(self, observation: Any) -> tuple[np.ndarray, bool]:
        """(N, row width) float32, and whether it was one observation."""
        space = self.space
        plain, given = self.plain, observation
        if (
            type(given) is dict
            and given
            and {k: getattr(v, "shape", 0) for k, v in given.items()} == self.shapes
        ):
            given = np.concatenate([observation[key] for key in self.shapes])
            plain = given.shape
        if type(given) is np.ndarray and given.shape[-1:] == plain and given.ndim < 3:
            rows = given.reshape(-1, given.shape[-1])  # the usual cases, in a tenth of the time
            if rows.dtype.kind == "f" and np.vdot(rows, rows) < LARGEST:
                return rows.astype(np.float32, copy=False), given.ndim == 1
        pair = isinstance(observation, tuple) and len(observation) == 2
        if pair and isinstance(observation[1], dict) and not isinstance(space, spaces.Tuple):
            raise ValueError("got (observation, info), as reset() returns it; pass the observation alone")
        observation = self._by_name(observation)
        if single := is_single(space, observation):
            nested = isinstance(space, spaces.Dict | spaces.Tuple) and not isinstance(observation, np.ndarray)
            observation = trees.stack([observation]) if nested else np.asarray(observation)[None]
        if self.images:
            observation = map_images(lambda i, *named: self.images[i](*named), space, observation, WHAT)
        rows = to_rows(space, observation, WHAT, self.origin)
        if self.ids:
            columns, first, sizes = self.ids
            check_ids(rows[:, columns], first, sizes, WHAT, columns)
        return rows, single

    def _by_name(self, observation: Any) -> Any:
        """Named columns of any kind, such as a DataFrame's, as an array in the learned order."""
        if isinstance(observation, list) and observation and hasattr(observation[0], "iloc"):
            return np.array([self._by_name(row) for row in observation])
        if hasattr(observation, "iloc"):
            given, values = observation.axes[-1], observation.to_numpy()
        elif (given := _column_names(observation)) and not isinstance(self.space, spaces.Tuple):
            columns = observation if isinstance(observation, tuple) else [observation[name] for name in given]
            values = np.stack([np.asarray(column, dtype=object) for column in columns], axis=-1)
        elif isinstance(observation, Mapping) and self.names and not isinstance(self.space, spaces.Dict):
            keys = list(observation)
            order = column_order(keys, self.names, WHAT)
            return np.stack(
                [observation[keys[i]] for i in (range(len(keys)) if order is None else order)], -1
            )
        else:
            return observation
        given = list(map(str, given))
        order = column_order(given, self.names, WHAT) if self.names else key_order(given, self.space, WHAT)
        return values if order is None else values[..., order]


def _column_names(table: Any) -> Sequence[str] | None:
    """Those of a named tuple, an Arrow table or a structured array."""
    structured = getattr(getattr(table, "dtype", None), "names", None)
    return getattr(table, "_fields", None) or getattr(table, "column_names", None) or structured


class ImageReader:
    """Checks the frames of one image space. Either order of channels will do."""

    def __init__(self, space: spaces.Box) -> None:
        self.shape, self.axis = space.shape, channel_axis(space.shape)
        self.white, self.planes = white(space), _layout(space.shape) or ()  # channels, height and width
        self.of_bytes = space.dtype == np.uint8 and self.white == 255

    def __call__(self, batch: Any, what: str) -> np.ndarray:
        """A batch of frames in the space's shape. `what` names it in errors."""
        batch = np.asarray(batch)
        if _layout(batch.shape[1:]) != _layout(self.shape):
            raise ValueError(
                f"{what} have shape {batch.shape[1:]} a step, but the space has images of {self.shape}; "
                "check that the data and the environment belong together"
            )
        for piece in frames.pieces(batch):
            if not -0.01 * self.white <= piece.min() <= piece.max() <= 1.01 * self.white:
                raise ValueError(
                    f"{what} hold pixels from {piece.min():g} to {piece.max():g}, but the space has 0 to "
                    f"{self.white}; give them as the environment does"
                )
            # A dark frame of bytes has only whole numbers.
            if self.of_bytes and piece.dtype.kind == "f" and piece.max() <= 1 and (piece % 1).any():
                raise ValueError(
                    f"{what} hold pixels from 0 to 1, but the space has bytes from 0 to 255; multiply by 255"
                )
        if self.axis and (axis := channel_axis(batch.shape[1:])):
            return np.moveaxis(batch, axis, self.axis)
        return batch.reshape(-1, *self.shape)


def map_images(function: Callable[[int, Any, str], Any], space: spaces.Space, batch: Tree, what: str) -> Tree:
    """`batch` with ``function(number, frames, what)`` in place of each image, numbered in row order."""
    numbers = count()

    def visit(space: spaces.Space, value: Tree, what: str) -> Tree:
        if not has_images(space):
            return value
        if isinstance(space, spaces.Dict):
            if not (isinstance(value, Mapping) and space.spaces.keys() <= value.keys()):
                raise ValueError(f"{what} must be a dict with the keys {list(space.spaces)}")
            return {key: visit(part, value[key], f"{what}[{key!r}]") for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            if not (isinstance(value, tuple) and len(value) == len(space)):
                raise ValueError(f"{what} must be a tuple of {len(space)} parts")
            return tuple(visit(part, value[i], f"{what}[{i}]") for i, part in enumerate(space))
        return function(next(numbers), value, what)

    return visit(space, batch, what)


def has_images(space: spaces.Space) -> bool:
    """Whether any part of `space` is an image."""
    return any(map(is_image, parts(space)))


def _layout(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """An image's shape as (channels, height, width)."""
    axis = channel_axis(shape)
    return None if axis is None else {0: (1, *shape), -1: (shape[-1], *shape[:2]), -3: shape}[axis]
