"""The rigid parts that a camera may see or ride on: the world, and then each arm's links."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.poses import Poses
from pidm_agents.scene.syntax import Point

NUDGE = 0.02  # radians
FOREARM = 0.3  # of an arm's length: how far above a reported hand its body is looked for


class Links(nn.Module):
    """Those of `kinematics`; or else one, which moves with the reported `hand` in states of this `width`.

    An arm's last frame is its hand's, whose origin lies between the fingers.
    """

    blank: Tensor

    def __init__(self, kinematics: Kinematics | None, hand: Sequence[Point], width: int) -> None:
        super().__init__()
        self.kinematics, self.reported = kinematics, Poses(hand, 1, width, None) if hand else None
        self.arms = kinematics.hands if kinematics else 1
        self.register_buffer("blank", torch.eye(4)[None, None], persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        """(N, frames, 4, 4) for state rows. Links are in order from the base, and the hands come last."""
        world = self.blank + 0 * rows[:, :1, None, None]
        if (robot := self.kinematics) is None:
            assert self.reported is not None
            return torch.cat([world, torch.cat([self.reported(rows), world[:, :, 3:]], dim=2)], dim=1)
        *links, wrist = robot.joint_frames(rows.index_select(1, robot.index))
        return torch.cat([world, *links, wrist @ robot.tools], dim=1)

    def slopes(self, rows: Tensor) -> Tensor:
        """(joints, N, frames, 4, 4): the frames' change per radian of each joint; 0 for one that slides."""
        robot = cast(Kinematics, self.kinematics)
        turns = robot.turning.any(dim=1).any(dim=0)
        steps = torch.eye(rows.shape[1]).to(rows)[robot.index] * (NUDGE * turns / robot.unit)[:, None]
        return torch.stack([self(rows + step) - self(rows - step) for step in steps]) / (2 * NUDGE)

    def bones(self, frames: np.ndarray, length: float) -> np.ndarray:
        """(frames, 2, 3): the ends of a line through each link, in its own frame. The world's is the base."""
        first, ends = frames[0], np.zeros((frames.shape[1], 2, 3))
        if self.kinematics is None:
            ends[1, 0] = FOREARM * length * first[1, 2, :3]
            return ends
        wrists = np.linalg.inv(self.kinematics.tools.numpy(force=True))
        joints = np.concatenate([first[: -self.arms], first[-self.arms :] @ wrists])[..., 3]
        children = joints[1 + self.arms :, :, None]
        ends[1 : -self.arms, 1] = np.linalg.solve(first[1 : -self.arms], children)[:, :3, 0]
        ends[-self.arms :, 0], ends[0] = wrists[:, :3, 3], joints[1, :3]
        return ends
