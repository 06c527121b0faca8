"""Following the table's corners through the video of a camera on the arm, far and without drift.

A corner that is followed from frame to frame drifts, as the picture turns and grows. Once the camera is about
known, each frame can be redrawn as another saw the table, and its corners are then found directly.
"""

from collections.abc import Iterator

import numpy as np
import torch

from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.pinhole import View, to_pixels, to_spots
from pidm_agents.scene.vision.tracks import LENGTH, SHORTEST, Tracks
from pidm_envs.extras import require

STARTS, CORNERS = 30, 60  # frames in which corners are looked for, and the most from each
REACH = 50  # frames before and after such a one, of which every second is compared with it
COARSE = 4  # pixels between two points at which a frame is redrawn exactly
WINDOW, SLIP, UNLIKE = 13, 5, 7  # a corner's pixels a side; the most that it moves, and that its greys differ
STILL = 50  # greys: what changes less all through a video rides with the camera
MOVED = 0.15  # half widths that a track must go


def track_table(greys: np.ndarray, view: View, rays: np.ndarray, height: float) -> Tracks:
    """The tracks in (frames, rows, columns) bytes, of corners on a level plane at about this `height`.

    `view` says from where each frame was taken, and `rays` are the pixels', in the camera's frame.
    """
    found = [(np.empty((0, LENGTH), int), np.empty((0, LENGTH, 2)))]
    for start in np.unique(np.linspace(0, len(greys) - 1, STARTS).astype(int)):
        for spots in _followed(greys, view, rays, start, height):
            frames = np.flatnonzero(np.isfinite(spots[:, 0]))
            if len(frames) >= SHORTEST and lengths(np.ptp(spots[frames], axis=0)) > MOVED:
                frames = frames[np.linspace(0, len(frames) - 1, LENGTH).round().astype(int)]
                found.append((frames[None], spots[frames][None]))
    frames, spots = (np.concatenate(parts) for parts in zip(*found, strict=True))
    return Tracks(frames, spots, np.diff(frames, prepend=-1) > 0)


def _followed(greys: np.ndarray, view: View, rays: np.ndarray, start: int, height: float) -> np.ndarray:
    """(corners, frames, 2): the spots of the corners of frame `start`, or NaN where they are not found."""
    cv2 = require("cv2", "camera", "Learning from a camera")
    pose, shape, zoom = view.pose[start].numpy(), greys.shape[1:], COARSE * np.eye(2, 3)
    ways = rays @ pose[:3, :3].T
    rides = cv2.dilate((np.ptp(greys[::4], axis=0) < STILL).astype(np.uint8), np.ones((WINDOW, WINDOW)))
    mask = ((rides == 0) & (ways[..., 2] < -0.5)).astype(np.uint8)
    corners = cv2.goodFeaturesToTrack(greys[start], CORNERS, 0.002, WINDOW, mask=mask, blockSize=5)
    if corners is None:
        return np.empty((0, len(greys), 2))
    corners, ways = corners[:, 0], ways[::COARSE, ::COARSE]
    table = pose[:3, 3] + ways * (height - pose[2, 3]) / np.minimum(ways[..., 2:], -0.05)
    spots, light = np.full((len(corners), len(greys), 2), np.nan), np.median(greys[start, ::5, ::5])
    spots[:, start], ends = to_spots(corners, shape), np.array(shape[::-1]) - 1 - WINDOW / 2
    flow = {"winSize": (WINDOW, WINDOW), "maxLevel": 1, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}
    for frames in (range(start + 2, len(greys), 2), range(start - 2, -1, -2)):
        last, kept = corners, np.ones(len(corners), bool)
        for frame, coarse in _sources(view, frames[: REACH // 2], table, shape):
            source = cv2.warpAffine(coarse, zoom, shape[::-1], borderMode=cv2.BORDER_REPLICATE)
            redrawn = cv2.remap(greys[frame], source, None, cv2.INTER_LINEAR)
            redrawn = cv2.convertScaleAbs(redrawn, alpha=light / max(np.median(greys[frame, ::5, ::5]), 1))
            now, status, unlike = cv2.calcOpticalFlowPyrLK(
                greys[start], redrawn, corners, last.copy(), **flow
            )
            pixels = cv2.remap(source, now[None], None, cv2.INTER_LINEAR)[0]
            kept &= (status[:, 0] > 0) & (unlike[:, 0] < UNLIKE) & (lengths(now - last) < SLIP)
            kept &= ((pixels > WINDOW / 2) & (pixels < ends) & (now > 0) & (now < ends)).all(axis=1)
            if not kept.any():
                break
            last, spots[kept, frame] = np.where(kept[:, None], now, last), to_spots(pixels[kept], shape)
    return spots


def _sources(
    view: View, frames: range, points: np.ndarray, shape: tuple[int, ...]
) -> Iterator[tuple[int, np.ndarray]]:
    """Each of the `frames`, and its (rows, columns, 2) pixels that show the (rows, columns, 3) `points`."""
    flat = torch.tensor(points).float().view(1, -1, 3).transpose(1, 2)
    for frame in frames:
        spots = view.take(np.array([frame])).project(flat)[0].T.numpy().reshape(*points.shape[:2], 2)
        yield frame, to_pixels(spots, shape).astype(np.float32)
