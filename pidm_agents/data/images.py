"""Which parts of an observation are images."""

import numpy as np
from gymnasium import spaces

from pidm_agents.data import frames

MIN_SIDE = 16  # pixels: anything smaller is a grid of numbers
MAX_CHANNELS = 15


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
    """Whether `space` is a `Box` of an image's shape: of uint8, or with channels and from 0 to 1 or 255."""
    if not isinstance(space, spaces.Box) or (axis := channel_axis(space.shape)) is None:
        return False
    bounded = (space.low == 0).all() and ((space.high == 1).all() or (space.high == 255).all())
    return space.dtype == np.uint8 or bool(axis and bounded)


def space_of(recorded: np.ndarray) -> spaces.Box:
    """The space of one array of observations that have no environment: images, or unbounded numbers."""
    if recorded.dtype == np.uint8 and channel_axis(recorded.shape[1:]) is not None:
        return spaces.Box(0, 255, recorded.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, recorded.shape[1:] or (1,))


def guess_image(recorded: np.ndarray) -> spaces.Box | None:
    """The space of frames of any dtype, if most are roughly from 0 to 1 or to 255. Otherwise `None`."""
    axis = channel_axis(shape := recorded.shape[1:])
    if axis is not None and recorded.dtype == np.uint8:
        return space_of(recorded)
    if not axis:
        return None
    low, high = (np.median(end(recorded, axis=(1, 2, 3)).astype(float)) for end in (np.min, np.max))
    white = 1 if high <= 2 else 255
    return spaces.Box(0, white, shape) if low >= -0.25 * white and high <= 2 * white else None


def in_grey(recorded: np.ndarray, side: int) -> np.ndarray:
    """Frames as (N, height, width) float32, averaged over channels and over blocks down to about `side`."""
    axis, grey = channel_axis(recorded.shape[1:]), []
    for piece in frames.pieces(recorded):
        planes = np.moveaxis(piece, axis, 0) if axis else piece[None]
        small = sum(planes, np.zeros(planes.shape[1:], np.float32)).astype(np.float32) / len(planes)
        for along in (1, 2):
            size = max(small.shape[along] // side, 1)
            stop = small.shape[along] // size * size
            small = np.mean([small.take(range(i, stop, size), along) for i in range(size)], axis=0)
        grey.append(small)
    return np.concatenate(grey)
