"""The joints that take a robot's hands to other poses than the demonstrated ones."""

import numpy as np
import torch
from torch import Tensor

from pidm_agents.scene.kinematics import Kinematics, solve_positive
from pidm_agents.scene.rotations import cross

STIFFNESS = 10.0  # of a joint's limit: a radian beyond it counts as much as √10 of the hand's weighted error
NO_LIMIT = 7.0  # radians


def joint_table(kinematics: Kinematics, shown: np.ndarray, speeds: np.ndarray, margin: float) -> np.ndarray:
    """(4, J): each joint's two limits, its largest step, and its squared radians per unit.

    The limits lie `margin` radians inside the model's, but hold the (N, J) joints that were `shown`. A joint
    may go as fast as it did, or as it takes to move a hand at its (6,) `speeds` of position and turn. A
    sliding joint's radian is as far as a hand goes while it turns by one.
    """
    jacobians = _jacobians(kinematics, shown[:: len(shown) // 50 + 1]).sum(axis=1)
    fastest = np.square(jacobians / speeds[:, None]).sum(axis=1).mean(axis=0) ** -0.5
    slide, turn = np.linalg.norm(jacobians[0].reshape(2, 3, -1), axis=1)
    radians = np.where(turn > 0, turn, slide * speeds[3] / speeds[0])
    low, high = kinematics.limits.numpy(force=True) + np.outer([1, -1], margin / radians)
    return np.array([np.minimum(low, shown.min(0)), np.maximum(high, shown.max(0)), fastest, radians**2])


def solver_step(
    kinematics: Kinematics, table: Tensor, weights: Tensor, shown: Tensor, shift: Tensor, wanted: Tensor
) -> tuple[Tensor, Tensor]:
    """One step of damped least squares, from the (N, J) joints ``shown + shift`` to (N, H, 3, 4) poses.

    It returns the next shift, and the (N, H, 6, J) Jacobian. `table` is a `joint_table`. The (8,) `weights`
    are of the errors in position and orientation, of a joint's step, and of its shift.
    """
    (low, high, fastest, squared), angles = table.unbind(), shown + shift
    of_errors, damping, posture = weights.split_with_sizes([6, 1, 1])
    frames, jacobian = kinematics.linearised(angles)
    (axes, place), (wanted_axes, wanted_place) = (
        it.transpose(2, 3).split_with_sizes([3, 1], 2) for it in (frames, wanted)
    )
    error = torch.cat([(wanted_place - place)[:, :, 0], cross(axes, wanted_axes).sum(dim=2) / 2], dim=2)
    task, outside = (jacobian * of_errors[:, None]).flatten(1, 2), angles - angles.clamp(low, high)
    stiffness = squared * damping.square().add((outside != 0).float(), alpha=STIFFNESS)
    matrix = (task.transpose(1, 2) @ task).addcmul(stiffness[:, None], torch.eye(len(low), device=low.device))
    pull = ((error * of_errors).flatten(1)[:, None] @ task)[:, 0]
    change = solve_positive(matrix, pull - squared * (posture.square() * shift).add(outside, alpha=STIFFNESS))
    return shift + change / (change / fastest).abs().amax(dim=1, keepdim=True).clamp_min(1), jacobian


def wrist_room(kinematics: Kinematics, rows: np.ndarray, basis: np.ndarray, margin: float) -> np.ndarray:
    """(N, H, 5) at observation `rows`, in the axes that `basis` turns the robot's into: the least and the
    most by which each wrist can change its hand's heading, and how those change with the hand's position."""
    angles, limits = rows[:, list(kinematics.columns)], kinematics.limits.numpy(force=True)
    jacobians, room = np.kron(np.eye(2), basis) @ _jacobians(kinematics, angles), []
    for hand, wrist in enumerate(kinematics.wrists):
        base, axis = jacobians[:, hand, :, (-1, *kinematics.wrists)[hand] + 1], jacobians[:, hand, 3:, wrist]
        unit = np.linalg.norm(axis, axis=1, keepdims=True) + 1e-30
        ends = np.sort((limits[:, wrist] - angles[:, [wrist]]) * np.copysign(unit, axis[:, 2:]), axis=1)
        ends = np.clip(ends + np.array([margin, -margin]), [-NO_LIMIT, 0], [0, NO_LIMIT])
        ends = np.where(abs(axis[:, 2:]) > 0.7 * unit, ends, [-np.pi / 2, np.pi / 2])  # other joints turn it
        room.append(np.c_[ends, base[:, :3] * base[:, 5:] / (np.square(base[:, :3]).sum(1)[:, None] + 1e-30)])
    return np.stack(room, axis=1)


def _jacobians(kinematics: Kinematics, angles: np.ndarray) -> np.ndarray:
    return kinematics.linearised(torch.tensor(angles).to(kinematics.limits))[1].numpy(force=True)
