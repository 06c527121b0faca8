"""How a segment's path moves over to its anchor: for each step, the share of the way that is `done`."""

import numpy as np

from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings, Window
from pidm_agents.scene.contacts import lengths


def blend(path: np.ndarray, window: Window, lifts: bool, tuning: FollowerSettings) -> np.ndarray:
    """(steps, 2, 9) for a `path` in reaches: where each part of a frame must fall, and where it must rise.

    Only headway that is made aloft counts, so a path moves sideways at its demonstrated height. One that
    `lifts` something may be clearing an obstacle, so it goes higher early, and lower late.
    """
    heights, steps = path[:, 2], lengths(np.diff(path, axis=0)) + 1e-12
    floors = np.where(np.arange(len(path)) <= heights.argmax(), heights[0], heights[-1])
    rise = heights.max() - floors
    aloft = np.where(rise > tuning.aloft / 3, (heights - floors) / (0.8 * rise).clip(1e-9, tuning.aloft), 1)
    headway = -np.diff(np.minimum.accumulate(lengths(path - path[-1])))
    counted = np.minimum(steps, steps / 4 + 2 * headway) * (aloft[:-1].clip(0, 1) ** 2 + 0.01)

    def share(ways: np.ndarray, part: Window) -> np.ndarray:
        return np.interp(np.r_[0, ways.cumsum()] / ways.sum(), part, (0, 1))

    done = np.tile(share(counted, window)[:, None, None], (2, 9))
    for axis, ways in enumerate((path - path[0]).T[:2]):
        if abs(ways[-1]) > tuning.aloft:  # a way that is shorter now shrinks, and never runs backwards
            shrunk = np.maximum.accumulate(ways / ways[-1]) / tuning.straight[1]
            done[:, int(ways[-1] < 0), axis] = np.minimum(shrunk, done[:, 0, 3])
    if lifts and rise[0] > tuning.aloft / 3:
        done[:, :, 2] = np.c_[share(steps, tuning.descent), share(steps, tuning.rise)]
    return done
