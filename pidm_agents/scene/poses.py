"""The poses of the hands, the objects and the goals in an observation."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.rotations import matrices, size
from pidm_agents.scene.syntax import Point


class Poses(nn.Module):
    """Reads observation rows of `width` columns. Points beyond those are the hands of the `kinematics`."""

    selection: Tensor
    blank: Tensor
    basis: Tensor  # (3, 3) from the observation's axes to ones whose last points up

    def __init__(
        self, points: Sequence[Point], hands: int, width: int, kinematics: Kinematics | None
    ) -> None:
        super().__init__()
        observed = [point for point in points if point.columns[0] < width]
        self.kinematics, self.hands, self.computes_hands = kinematics, hands, len(observed) < len(points)
        self.oriented = [point.angle is not None for point in points]
        self.hand = [] if self.computes_hands else points[0].columns
        # For each point, its position, its quaternion (w, x, y, z) and its rotation vector.
        selection, blank = torch.zeros(width, len(observed), 10), torch.zeros(len(observed), 10)
        for i, point in enumerate(observed):
            selection[list(point.columns), i, list(range(len(point.columns)))] = 1
            kind = point.angle.kind if point.angle else ""
            blank[i, 3] = kind not in ("wxyz", "xyzw")
            if angle := point.angle:
                places = {"wxyz": [3, 4, 5, 6], "xyzw": [4, 5, 6, 3], "rotvec": [7, 8, 9], "angle": [9]}
                selection[list(angle.columns), i, places[kind]] = math.tau / angle.period
        self.has_vectors = bool(selection[:, :, 7:].any())
        self.register_buffer("selection", selection.flatten(1), persistent=False)
        self.register_buffer("blank", blank.flatten(), persistent=False)
        self.register_buffer("basis", torch.eye(3))

    def columns_of_hand(self) -> np.ndarray:
        """(6,) the observation's columns of the first hand's position, and -1 for whatever is not one."""
        return np.array([*self.hand, *[-1] * 6][:6])

    def forward(self, observation: Tensor) -> Tensor:
        """(N, points, 3, 4): each point's rotation matrix, and then its position."""
        read = torch.addmm(self.blank, observation, self.selection).view(-1, len(self.blank) // 10, 10)
        positions, orientations, vectors = read.split_with_sizes([3, 4, 3], dim=2)
        if self.has_vectors:
            half = size(vectors) / 2
            scaled = torch.cat([half.cos(), vectors * half.sin() / (2 * half)], dim=2)
            orientations = torch.where(half > 1e-9, scaled, orientations)
        poses = torch.cat([matrices(orientations), positions[..., None]], dim=3)
        if self.kinematics is not None and self.computes_hands:
            poses = torch.cat(
                [self.kinematics.frames(observation.index_select(1, self.kinematics.index)), poses], dim=1
            )
        return self.basis @ poses
