"""Following the corners of what moves in a video."""

from typing import NamedTuple

import numpy as np

from pidm_agents.scene.vision.pinhole import to_spots
from pidm_envs.extras import require

LENGTH, EVERY = 14, 3  # frames that a track may last, and between two searches for corners
CORNERS = 40  # from each search
SHORTEST = 5  # frames
MOVED = 0.03  # half widths that a track must go
STILL = 0.7  # of a picture. In that of a camera on the hand, only the fingers stay
RETURN = 0.5  # pixels from its start within which a step that is tracked backwards must end


class Tracks(NamedTuple):
    """Each is (tracks, `LENGTH`, ...). A track that is lost repeats its end."""

    frames: np.ndarray  # their numbers
    spots: np.ndarray
    alive: np.ndarray


def stands_still(greys: np.ndarray) -> bool:
    """Whether edges stay where they are all over these (frames, height, width) bytes.

    If not, the camera may still stand before a plain table.
    """
    frames = greys[[0, *np.linspace(len(greys) // 3, len(greys) - 1, 5).astype(int)]].astype(float)
    edges = np.array(np.gradient(frames, axis=(1, 2)))
    sizes = np.hypot(*edges[:, 0])
    kept = (np.hypot(*(edges[:, 1:] - edges[:, :1])) < sizes / 2).mean(axis=0) > 0.7
    tiles = [
        tile for band in np.array_split(kept & (sizes > 2), 4) for tile in np.array_split(band, 4, axis=1)
    ]
    return bool(np.mean([tile.mean() > 0.02 for tile in tiles]) > STILL)


def track_corners(greys: np.ndarray, busy: np.ndarray) -> Tracks:
    """The tracks in (frames, height, width) bytes, by Lucas and Kanade's method.

    None leads into a frame that is `busy` with other motion than the links'.
    """
    cv2 = require("cv2", "camera", "Learning from a camera")
    side = 2 * round(greys.shape[2] / 56) + 1
    flow, found = (
        {"winSize": (side, side), "maxLevel": 2},
        [(np.empty((0, LENGTH)), np.empty((0, LENGTH, 2)))],
    )
    for start in range(0, len(greys) - SHORTEST + 1, EVERY):
        changed = cv2.absdiff(greys[start], greys[start + 2]) > 7
        mask = cv2.dilate(changed.astype(np.uint8), np.ones((3, 3)))
        corners = cv2.goodFeaturesToTrack(greys[start], CORNERS, 0.005, side / 2, mask=mask)
        if corners is None:
            continue
        pixels, frames = np.repeat(corners, LENGTH, axis=1), np.full((len(corners), LENGTH), start)
        for age, frame in enumerate(range(start + 1, min(start + LENGTH, len(greys))), 1):
            before = pixels[:, age - 1].copy()
            after, ahead, _ = cv2.calcOpticalFlowPyrLK(greys[frame - 1], greys[frame], before, None, **flow)
            again, back, _ = cv2.calcOpticalFlowPyrLK(greys[frame], greys[frame - 1], after, None, **flow)
            kept = (ahead & back)[:, 0].astype(bool) & (np.linalg.norm(again - before, axis=1) < RETURN)
            kept &= (frames[:, age - 1] == frame - 1) & ~busy[frame] & (after > 1).all(axis=1)
            kept &= (after < np.array(greys.shape[:0:-1]) - 2).all(axis=1)
            pixels[kept, age:], frames[kept, age:] = after[kept, None], frame
        found.append((frames, to_spots(pixels, greys.shape[1:])))
    frames, spots = (np.concatenate(parts) for parts in zip(*found, strict=True))
    alive = np.diff(frames, prepend=-1) > 0
    useful = (alive.sum(axis=1) >= SHORTEST) & (np.linalg.norm(np.ptp(spots, axis=1), axis=1) > MOVED)
    return Tracks(frames[useful].astype(int), spots[useful], alive[useful])
