"""Colours as the bins of a histogram, in which a change of light moves them little."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import pad

SIDE, LEVELS = 40, 14  # bins for each of two log ratios of the channels, and for the log of their brightness
BINS = SIDE * SIDE * LEVELS
DARK = 0.06  # is added to each channel, so that noise in the dark counts little
NEUTRAL = 0.8  # the log ratio at which bins are four times as wide as at grey
FLOOR = 1 / BINS  # the density of a colour that was never seen
LIT = (0.5, 0.62, 0.76, 0.88, 1.0, 1.0, 1.15, 1.35, 1.6)  # how an object's faces may be, against those shown
SHADED = (0.7, 0.85, 1.0, 1.0, 1.0, 1.15)  # and the background


def bins(colours: Tensor) -> Tensor:
    """(N, ...) for (N, 3, ...) colours from 0 to 1."""
    red, green, blue = (colours + DARK).log().unbind(1)
    first, second = (
        (ratio / (ratio.abs() + NEUTRAL) * (0.63 * SIDE) + SIDE / 2).clamp(0, SIDE - 1).floor()
        for ratio in (red - green, blue - green)
    )
    level = ((red + green + blue) * (LEVELS / 9) + (LEVELS - 0.9)).clamp(0, LEVELS - 1).floor()
    return ((first * SIDE + second) * LEVELS + level).long()


def density(
    colours: Tensor, weights: np.ndarray | None = None, shades: tuple[float, ...] = (1,)
) -> np.ndarray:
    """(BINS,) the smoothed share of each among (3, P) `colours`, under each of the `shades`."""
    found = bins(torch.tensor(shades)[:, None, None] * colours).numpy()
    counts = np.bincount(found.ravel(), None if weights is None else np.tile(weights, len(shades)), BINS)
    shares = counts.reshape(SIDE, SIDE, LEVELS) / (counts.sum() + 1e-30)
    return np.ravel(
        0.9 * gaussian_filter(shares, (0.8, 0.8, 0.5)) + 0.1 * gaussian_filter(shares, (2, 2, 0.8))
    )


def evidence(own: np.ndarray, others: np.ndarray, is_arm: np.ndarray) -> np.ndarray:
    """(BINS,) from 1 for an object's colours to -1 for the others, given both densities. The arm's are 0."""
    others = others * np.where(own > 3 * others, 0.2, 1.5)  # the first are the object itself, or look-alikes
    return np.clip(2 * (own - others - FLOOR / 3) / (own + others + FLOOR), -1, 1) * ~is_arm


def prevailing(pictures: Tensor, usual: Tensor) -> Tensor:
    """(N, 3) the mean of those colours of (N, 3, H, W) `pictures` that are like the (3,) `usual` one.

    Both are logs. Their difference is the change of light, if that colour is the table's or a wall's.
    """
    height, width = map(int, pictures.shape[2:])
    logs, found = (
        (pictures[:, :3, :: -(-height // 24), :: -(-width // 24)].flatten(2) + DARK).log(),
        usual[None],
    )
    for _ in range(2):
        gaps = logs - found[..., None]
        brighter = gaps.mean(dim=1, keepdim=True)
        weights = (
            -(gaps - brighter).square().sum(dim=1, keepdim=True) / 0.02 - brighter.square() / 0.5
        ).exp()
        found = ((logs * weights).mean(dim=2) + 0.005 * usual) / (weights.mean(dim=2) + 0.005)
    return found


def balanced(pictures: Tensor, usual: Tensor) -> Tensor:
    """`pictures` as they would be under the light in which `prevailing` gives the `usual` colour."""
    change = pad(usual - prevailing(pictures, usual), (0, int(pictures.shape[1]) - 3))  # a depth stays
    return pictures.contiguous() * change.exp()[..., None, None]
