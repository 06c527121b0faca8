"""What a camera on the arm learns from the table's texture: its exact place, and the joints' zeros.

Corners that are followed from frame to frame drift, as the picture turns and grows. Once the camera is about
known, every frame can be redrawn as an earlier one saw the table, and a corner is then found without drift.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import least_squares

from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.camera_fit import MANY, Problem, changed
from pidm_agents.scene.vision.pinhole import View, to_pixels, to_spots
from pidm_agents.scene.vision.tracks import LENGTH, SHORTEST, Tracks
from pidm_agents.scene.vision.video import Video
from pidm_envs.extras import require

STARTS, CORNERS = 30, 60  # frames in which corners are looked for, and the most from each
REACH = 50  # frames before and after such a one, of which every second is compared with it
COARSE = 4  # pixels between two points at which a frame is redrawn exactly
WINDOW, SLIP, UNLIKE = 13, 5, 7  # a corner's pixels a side; the most that it moves, and that its greys differ
STILL = 50  # greys: what changes less all through a video rides with the camera
MOVED = 0.15  # half widths that a track must go
ENOUGH, FITTING = 30, 0.4  # tracks that must lie on one level plane, and their share of all
BELOW, BELOW_SPREAD = 0.05, 0.03  # of an arm's length: the table's usual distance from the lowest hand
ZERO_SPREAD = 0.06  # radians


def on_table(video: Video, slopes: np.ndarray) -> tuple[Video, np.ndarray]:
    """The `video` of a camera on the arm with better tracks and calibration, and what to add to each zero.

    `slopes` is (zeros, *arm.frames.shape): how the frames change with each. A plain table changes nothing.
    """
    assert video.calibration is not None
    arm, found = video.arm, video.calibration
    usual, motion = arm.hands[..., 2].min() - BELOW * arm.length, arm.motion()
    tracks, steps = _tracks(video, usual), np.maximum(arm.keyframes - found.delay, 0)
    if len(tracks.frames) < ENOUGH:
        return video, np.zeros(len(slopes))

    def squares(numbers: np.ndarray) -> np.ndarray:
        """(tracks, errors) after changes to the camera (8), to the table's height, and to the zeros."""
        frames = (arm.frames[steps] + np.tensordot(numbers[9:], slopes[:, steps], 1))[None]
        problem = Problem(tracks, MANY, motion._replace(frames=frames), found.mount, 0)
        problem.on_table(usual + numbers[8] * arm.length)
        return problem.residuals(*changed(found.pose, found.lens, numbers[:8], arm.length))[:, 0]

    def errors(numbers: np.ndarray, tolerance: float) -> np.ndarray:
        misses = squares(numbers)
        misses = misses / np.sqrt(1 + np.square(misses).sum(axis=1, keepdims=True) / tolerance**2)
        return np.r_[misses.ravel(), numbers[8] / BELOW_SPREAD, numbers[9:] / ZERO_SPREAD]

    numbers = np.zeros(9 + len(slopes))
    for tolerance in (4, 2, 1.2):
        numbers = least_squares(errors, numbers, args=(tolerance,), max_nfev=4, x_scale=0.1).x
    fitting = lengths(squares(numbers)) < 2
    if fitting.sum() < max(ENOUGH, FITTING * len(fitting)):
        return video, np.zeros(len(slopes))
    pose, lens = changed(found.pose, found.lens, numbers[:8], arm.length)
    better = found._replace(pose=pose, lens=lens)
    return replace(video, calibration=better, tracks=tracks, sees_table=True), numbers[9:]


def _tracks(video: Video, height: float) -> Tracks:
    """Of the corners on a plane at about this `height`."""
    greys, found = video.greys(), [(np.empty((0, LENGTH), int), np.empty((0, LENGTH, 2)))]
    view = video.blank(np.maximum(video.arm.keyframes - video.calibration.delay, 0))  # type: ignore[union-attr]
    for start in np.unique(np.linspace(0, len(greys) - 1, STARTS).astype(int)):
        for spots in _followed(greys, view, video.rays, start, height):
            frames = np.flatnonzero(np.isfinite(spots[:, 0]))
            if len(frames) >= SHORTEST and lengths(np.ptp(spots[frames], axis=0)) > MOVED:
                frames = frames[np.linspace(0, len(frames) - 1, LENGTH).round().astype(int)]
                found.append((frames[None], spots[frames][None]))
    frames, spots = (np.concatenate(parts) for parts in zip(*found, strict=True))
    return Tracks(frames, spots, np.diff(frames, prepend=-1) > 0)


def _followed(greys: np.ndarray, view: View, rays: np.ndarray, start: int, height: float) -> np.ndarray:
    """(corners, frames, 2): the spots of the corners of frame `start`, or NaN where they are not found."""
    cv2, pose, shape = (
        require("cv2", "camera", "Learning from a camera"),
        view.pose[start].numpy(),
        greys.shape[1:],
    )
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
            source = cv2.warpAffine(
                coarse, COARSE * np.eye(2, 3), shape[::-1], borderMode=cv2.BORDER_REPLICATE
            )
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
