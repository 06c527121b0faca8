"""Optical flow between recorded frames, which shows an action far better than principal components do."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from pidm_agents.algorithms.pidm.view_shift import steering_horizon
from pidm_agents.analysis.encoded import Encoded
from pidm_agents.analysis.transitions import Transitions
from pidm_agents.data import trees
from pidm_agents.data.images import in_grey

SIDE = 64  # pixels: larger frames are shrunk to about this
STEPS = 6000  # that are measured in all, from the start of each episode
MIN_STEPS, MAX_STEPS = 50, 600  # that are measured in one episode


def optical_flow(encoded: Encoded) -> np.ndarray:
    """(observations, 4 * cameras) the movement towards each next observation; NaN where not measured."""
    count, flows = int(np.clip(STEPS // len(encoded.recorded), MIN_STEPS, MAX_STEPS)), []
    for observations in encoded.recorded.observations:
        leaves = dict(trees.leaves(observations))
        flows.append(np.full((trees.length(observations), 4 * len(encoded.images)), np.nan))
        if len(flows[-1]) > 1:
            found = [_flow(in_grey(leaves[part.path][: count + 1], SIDE)) for part in encoded.images]
            flows[-1][: len(found[0])] = np.hstack(found)
    return np.concatenate(flows)


def camera_moves(data: Transitions) -> bool:
    """Whether the view's shift shows the actions well enough for PIDM to steer by it."""
    if (features := data.encoded.features) is None:
        return False
    thumbnails = torch.cat([features.thumbnails(batch) for batch in data.encoded.recorded.observations])
    return steering_horizon(thumbnails, data.dataset, data.encode(data.dataset.actions)) is not None


def _flow(frames: np.ndarray) -> np.ndarray:
    """Lucas and Kanade's least-squares shift, of the whole view and of what differs from its mean.

    The first follows a moving camera, and the second a thing that moves before a fixed one.
    """
    frames = gaussian_filter(frames / max(np.ptp(frames), 1e-9), (0, 1, 1))
    change = np.diff(frames, axis=0).reshape(len(frames) - 1, -1, 1)
    between, shifts = (frames[1:] + frames[:-1]) / 2, []
    for view in (between, between - frames.mean(axis=0)):
        slopes = np.stack(np.gradient(view, axis=(1, 2)), axis=1).reshape(len(view), 2, -1)
        gram = slopes @ slopes.swapaxes(1, 2)
        ridge = (1e-3 * np.trace(gram, axis1=1, axis2=2) + 1e-9)[:, None, None] * np.eye(2)
        shifts.append(np.linalg.solve(gram + ridge, -slopes @ change)[..., 0])
    return np.hstack(shifts)
