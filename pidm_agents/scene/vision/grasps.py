"""When a gripper closes and opens again, from its action alone. Which way is closed is left open."""

from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

SWING = 0.2  # of its range: the least change of a gripper's action that counts
SINKS = 0.002  # of an arm's length a step: a hand that comes down faster has not arrived


class Grasp(NamedTuple):
    """`hand` has closed by step `start`, and begins to open at `stop`, which may be the last step."""

    start: int
    stop: int
    hand: int


def grasps(closing: np.ndarray, hand: int) -> list[Grasp]:
    """For the (steps,) action of a gripper that closes as this rises."""
    level = (closing - closing.min()) / (np.ptp(closing) + 1e-30)
    found, padded = [], np.r_[level[0] + 2, level, -2] + np.linspace(0, 1e-6, len(level) + 2)
    peaks = find_peaks(padded, prominence=SWING)[0] - 1
    for before, peak, after in zip([0, *peaks], peaks, [*peaks[1:], len(level)], strict=False):
        opened = before + int(level[before : peak + 1].argmin())
        rise, fall = level[peak] - level[opened], level[peak] - level[peak:after].min()
        start = opened + int(np.argmax(level[opened:] >= level[peak] - 0.15 * rise))
        stop = peak + int(np.argmax(level[peak:] < level[peak] - 0.2 * fall)) if fall > SWING else len(level)
        found += [Grasp(start, stop, hand)] * bool(rise >= SWING)
    return found


def arrived(grasp: Grasp, path: np.ndarray) -> Grasp:
    """Fingers may close while the hand still comes down. `path` is its (steps, 3), in arm's lengths."""
    steps = np.diff(path[max(grasp.start - 1, 0) : grasp.stop], axis=0)
    sinks = -steps[:, 2] > np.maximum(np.linalg.norm(steps[:, :2], axis=1), SINKS)
    return grasp._replace(start=grasp.start + max(int(np.r_[sinks, False].argmin()) - 1, 0))
