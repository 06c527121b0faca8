"""What a camera on the arm learns from a table with some texture: its own place, and the joints' zeros.

With both right, the table's corners keep still on one level plane, wherever the arm takes the camera.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.camera_fit import MANY, Problem, changed
from pidm_agents.scene.vision.table_tracks import track_table
from pidm_agents.scene.vision.video import Video

ENOUGH, FITTING = 30, 0.4  # tracks that must lie on the plane, and their share of all
BELOW, BELOW_SPREAD = 0.05, 0.03  # of an arm's length: the table's usual distance from the lowest hand
ZERO_SPREAD = 0.045  # radians by which a zero is usually off


def on_table(video: Video, slopes: np.ndarray) -> tuple[Video, np.ndarray]:
    """The `video` of a camera on the arm with better tracks and calibration, and what to add to each zero.

    `slopes` is (zeros, *arm.frames.shape): how the frames change with each. Without enough corners on a
    plane, all stays as it is.
    """
    assert video.calibration is not None
    arm, found = video.arm, video.calibration
    usual, motion = arm.hands[..., 2].min() - BELOW * arm.length, arm.motion()
    steps = np.maximum(arm.keyframes - found.delay, 0)
    tracks = track_table(video.greys(), video.blank(steps), video.rays, usual)
    if len(tracks.frames) < ENOUGH:
        return video, np.zeros(len(slopes))

    def residuals(numbers: np.ndarray) -> np.ndarray:
        """(tracks, errors) after changes to the camera (8), to the table's height, and to the zeros."""
        frames = (arm.frames[steps] + np.tensordot(numbers[9:], slopes[:, steps], 1))[None]
        height = usual + numbers[8] * arm.length
        problem = Problem(tracks, MANY, motion._replace(frames=frames), found.mount, 0, height)
        return problem.residuals(*changed(found.pose, found.lens, numbers[:8], arm.length))[:, 0]

    def errors(numbers: np.ndarray, tolerance: float) -> np.ndarray:
        misses = residuals(numbers)
        misses = misses / np.sqrt(1 + np.square(misses).sum(axis=1, keepdims=True) / tolerance**2)
        return np.r_[misses.ravel(), numbers[8] / BELOW_SPREAD, numbers[9:] / ZERO_SPREAD]

    numbers = np.zeros(9 + len(slopes))
    for tolerance in (4, 2, 1.2):
        numbers = least_squares(errors, numbers, args=(tolerance,), max_nfev=4, x_scale=0.1).x
    fitting = lengths(residuals(numbers)) < 2
    if fitting.sum() < max(ENOUGH, FITTING * len(fitting)):
        return video, np.zeros(len(slopes))
    pose, lens = changed(found.pose, found.lens, numbers[:8], arm.length)
    better, height = found._replace(pose=pose, lens=lens), float(usual + numbers[8] * arm.length)
    return replace(video, calibration=better, tracks=tracks, table=height), numbers[9:]
