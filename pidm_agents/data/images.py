"""Which parts of an observation are images."""

import math

import numpy as np
from gymnasium import spaces

from pidm_agents.data import frames
from pidm_agents.data.dataset import MAX_COLUMNS

MIN_SIDE = 16  # pixels: anything smaller is a grid of numbers
MAX_CHANNELS = 15
DARK = 8  # colour frames with no brighter pixel are not on a scale to 255
DARK_GREY = 64  # and large float frames of one channel with none are depths
MIN_DEPTH_RANGE = 16  # metres


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """For an image's shape, -1 or -3 where its channels are, or 0 if it has none. Otherwise `None`."""
    if len(shape) == 2 and min(shape) >= MIN_SIDE:
        return 0
    if len(shape) == 3 and min(shape[:2]) >= MIN_SIDE and shape[2] <= MAX_CHANNELS:
        return -1
    if len(shape) == 3 and min(shape[1:]) >= MIN_SIDE and shape[0] <= MAX_CHANNELS:
        return -3
    return None


def is_image(space: spaces.Space) -> bool:
    """Whether `space` is a `Box` of an image's shape: of uint8, or with channels and from 0 to `white`."""
    if not isinstance(space, spaces.Box) or (axis := channel_axis(space.shape)) is None:
        return False
    return space.dtype == np.uint8 or bool(
        axis and (space.low == 0).all() and (space.high == white(space)).all()
    )


def white(space: spaces.Box) -> float:
    """An image's largest value: 1 or 255 or, for floats too many to be columns, as of depth, any bound."""
    high = float(space.high.max())
    large = space.dtype != np.uint8 and space.high.size > MAX_COLUMNS
    return high if high == 1 or (large and 0 < high <= 2**17) else 255


def space_of(recorded: np.ndarray) -> spaces.Box:
    """The space of one array of observations that have no environment: images, or unbounded numbers.

    Frames that are not uint8 need channels, and values from 0 to 1 or too many to be columns.
    """
    axis = channel_axis(shape := recorded.shape[1:])
    if axis is not None and recorded.dtype == np.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    if axis and (recorded[0].size > MAX_COLUMNS or 0 <= recorded.min() <= recorded.max() <= 1):
        largest = float(recorded.max())
        if shape[axis] == 1 and (1 < largest < DARK_GREY or 255 < largest < 2**16):
            # Other episodes may see further than this one.
            return spaces.Box(0, max(2 ** math.ceil(math.log2(2 * largest)), MIN_DEPTH_RANGE), shape)
        return spaces.Box(0, 1 if largest < DARK else 255, shape)
    return spaces.Box(-np.inf, np.inf, shape or (1,))


def in_grey(recorded: np.ndarray, side: int) -> np.ndarray:
    """Frames as (N, height, width) float32, averaged over channels and over blocks down to about `side`."""
    axis, grey = channel_axis(recorded.shape[1:]), []
    for piece in frames.pieces(recorded):
        planes = np.moveaxis(piece, axis, 0) if axis else piece[None]
        whole = sum(planes, np.zeros(planes.shape[1:], np.float32)).astype(np.float32) / len(planes)
        down, across = (max(size // side, 1) for size in whole.shape[1:])
        height, width = whole.shape[1] // down, whole.shape[2] // across
        blocks = whole[:, : height * down, : width * across].reshape(-1, height, down, width, across)
        grey.append(blocks.mean(axis=(2, 4)))
    return np.concatenate(grey)
