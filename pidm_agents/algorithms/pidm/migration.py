"""Rebuilding a follower from a version 2 checkpoint of the design ``"relative"`` or ``"servo"``.

Such a file may lack its demonstrations. Its tables hold all of them that a follower needs, so they are read
back from there.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from pidm_agents.algorithms.pidm.follower.policy import FollowerPolicy
from pidm_agents.algorithms.pidm.follower.recordings import Recordings
from pidm_agents.data.dataset import Dataset
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.scene.hand import Hand
from pidm_agents.scene.joints import Joints
from pidm_agents.scene.syntax import Angle

TABLE = "predictor.table"  # which only such a file has
SHARED = ("features.", "actions.", "images.", "geometry.")  # the tensors that mean what they did
HOLD = 20  # rows that repeat the last of each course of "relative"
Arrays = Mapping[str, np.ndarray]


def migrated(policy: FollowerPolicy, pipeline: Pipeline[Any], tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Fit `policy` to the demonstrations in `tensors`, and return the tensors that it should have."""
    old = {name: tensor.double().numpy() for name, tensor in tensors.items() if not name.startswith(SHARED)}
    if "selection" in old:
        pipeline.table, pipeline.hand = _hand_paths(old, pipeline)
        pipeline.joints = Joints(*np.zeros((7, 0), int))
        policy.fit(Recordings.of(pipeline, policy.tuning, rigid=True))
    else:
        policy.fit(_joint_paths(old))
        reader = torch.tensor(old["predictor.scene.reader"]).to(policy.warp.reader)
        fixed = tensors["predictor.scene.fixed"]
        policy.warp.keep(reader=reader @ policy.warp.reader[len(reader) :], fixed=fixed)
    return policy.state_dict() | {name: t for name, t in tensors.items() if name.startswith(SHARED)}


def _hand_paths(old: Arrays, pipeline: Pipeline[Any]) -> tuple[Dataset, Hand]:
    """The points' paths and the actions, in otherwise empty observations; and the hand's model."""
    points, table, (inertia, drive, absolute) = pipeline.points, old[TABLE], old["inverse.dynamics"]
    count, axes, spread = len(points), len(points[0].columns), old["inverse.spread"]
    commands, aims = table[:, 7 * count + 9 :][:, :3], table[:, 8 * count + 22 :][:, :count]
    observations = table[:, : 3 * count] @ old["selection"].T
    oriented = [point.angle for point in points[1:] if point.angle]
    for i, angle in enumerate(oriented):
        observations[:, list(angle.columns)] = _columns(angle, old["predictor.orientations"][:, i])
    if (wrist := points[0].angle) and "wrist.angles" in old:
        observations[:, list(wrist.columns)] = old["wrist.angles"] * wrist.period / (2 * np.pi)
    actions = old["inverse.actions"] + (commands + absolute * table[:, :3]) @ spread
    courses = np.split(np.arange(len(table)), old["predictor.starts"][1:].astype(int))
    episodes = [rows[:-HOLD] for rows in courses if not aims[rows].any()]  # the others are aimed copies
    gains = spread[:axes].T / (np.square(spread[:axes]).sum(axis=1) + 1e-300)
    hand = Hand(gains, -old["inverse.actions"][0] @ gains, bool(absolute), inertia, drive, 1.0, 1.0)
    return _dataset(observations, actions, episodes), hand


def _joint_paths(old: Arrays) -> Recordings:
    """The observations have the joints and the flags, and then a column for each component of the scene."""
    poses, leads, actions, scenes, _ = np.split(
        old[TABLE], old["predictor.sizes"].cumsum()[:-1].astype(int), 1
    )
    columns, cues = old["columns"].astype(int), old["predictor.cue_columns"].astype(int)
    width, is_target = len(old["predictor.scene.reader"]), old["inverse.is_target"] > 0
    observations = np.c_[np.zeros((len(poses), width)), scenes]
    observations[:, columns], observations[:, cues] = poses, old["predictor.cues"][0]
    episodes = np.split(np.arange(len(poses)), np.flatnonzero(np.diff(old["predictor.last"])) + 1)
    data = _dataset(observations, actions, episodes)
    asked = np.where(is_target, poses + leads, poses[data.ahead(np.arange(len(poses)), 1)] - poses)
    fits = []
    for joint, spread in enumerate(old["inverse.spread"]):
        # A switch of two values has no spread, so its action is the one that goes with its joint.
        slopes = np.cov(asked[:, joint], actions.T)[0, 1:] / (actions.var(axis=0) + 1e-30)
        action = int(abs(spread if spread.any() else slopes * actions.std(axis=0)).argmax())
        gain = 1 / spread[action] if spread.any() else slopes[action] or 1.0
        still = old["inverse.still"][1, action]
        bias = np.mean(asked[:, joint] - gain * actions[:, action]) if is_target[joint] else -gain * still
        fits.append((action, gain, bias))
    own, gains, biases = map(np.array, zip(*fits, strict=True))
    joints = Joints(own, columns, gains, biases, is_target, old["predictor.period"], is_target & False)
    every = np.arange(observations.shape[1])
    return Recordings(data, episodes, joints, np.isin(every, cues), every >= width, every < 0)


def _dataset(observations: np.ndarray, actions: np.ndarray, episodes: list[np.ndarray]) -> Dataset:
    rows, sizes = np.concatenate(episodes), np.array([len(rows) for rows in episodes])
    first, last = np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes.cumsum() - 1, sizes)
    data = Dataset(observations[rows].astype("f4"), actions[rows].astype("f4"), last < 0, first, last)
    return replace(data, acted=data.has_future)


def _columns(angle: Angle, quaternions: np.ndarray) -> np.ndarray:
    """(N, columns) of `angle`, for (N, 4) quaternions (w, x, y, z)."""
    if angle.kind == "angle":
        return np.arctan2(quaternions[:, 3:], quaternions[:, :1]) * angle.period / np.pi
    xyzw = np.roll(quaternions, -1, axis=1)
    if angle.kind == "rotvec":
        return Rotation.from_quat(xyzw).as_rotvec()
    return xyzw if angle.kind == "xyzw" else quaternions
