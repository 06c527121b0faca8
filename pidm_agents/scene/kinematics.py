"""Where a robot's hands are, and how its joints move them, in few operations that ONNX has."""

from typing import Any, cast

import numpy as np
import torch
from scipy.linalg import null_space
from torch import Tensor, nn

from pidm_agents.scene.chain import Arm, Joint, Model, transform
from pidm_agents.scene.robot import PER_METRE, Robot
from pidm_agents.scene.rotations import cross
from pidm_agents.scene.syntax import Angle, Point

POSE = 7  # columns of a hand: xyz and wxyz
# A joint's motion along its z axis is FIXED + SINE * sin(angle) + COSINE * cos(angle), or else a SHIFT.
FIXED, COSINE = np.diag([0.0, 0, 1, 1]), np.diag([1.0, 1, 0, 0])
SINE, SHIFT = np.zeros((2, 4, 4))
SINE[1, 0], SINE[0, 1], SHIFT[2, 3] = 1, -1, 1


class Kinematics(nn.Module):
    """The chains of a `robot` that has no ``"auto"`` left. It adds no tensors to a checkpoint.

    Joints are in the log's units, less the state's `origin`. Poses are in the objects' frame and unit.
    """

    columns: tuple[int, ...]  # the state's, of J joints: arm after arm, from base to wrist
    hands: int  # H
    wrists: tuple[int, ...]  # for each hand, the index into `columns` of its last joint
    lengths: tuple[float, ...]  # of each arm, when stretched
    limits: Tensor  # (2, J), infinite where there are none
    unit: Tensor  # (J,) radians, or the objects' lengths, per unit of the log; negative where it is reversed
    index: Tensor  # (J,) `columns`
    zero: Tensor  # (J,) the angle or length at which the log has 0
    # Shorter arms are padded to L joints. A link is the (4, 4) transform from one joint's frame to the next.
    link_bias: Tensor  # (L * H * 16,)
    link_weights: Tensor  # (3 * J, L * H * 16), for the joints' sines, cosines and values
    tools: Tensor  # (H, 4, 4) from the last joint's frame to the point between the fingers
    turning: Tensor  # (H, L, J): `unit` where that link is that revolute joint's, and else 0
    sliding: Tensor  # the same for prismatic joints
    products: Tensor  # (12, 16) from a frame to 4 q qᵀ - I, for its quaternion q

    def __init__(self, robot: Robot, origin: np.ndarray | None = None) -> None:
        super().__init__()
        model, scale = cast(Model, robot.model), PER_METRE[robot.length_unit]
        counts = [len(arm.joints) for arm in model.arms]
        self.columns, self.hands = cast(tuple[int, ...], robot.joints), len(counts)
        self.wrists = tuple((np.cumsum(counts) - 1).tolist())
        self.lengths = tuple(scale * arm.length for arm in model.arms)
        self._depth, self._slides = max(counts), bool(model.slides.any())
        sizes = np.where(model.slides, scale, 1)
        unit, zero = (part * sizes for part in robot.conversion())
        zero = zero if origin is None else zero + unit * origin[list(self.columns)]

        bias = np.tile(np.eye(4), (self._depth, self.hands, 1, 1))
        weights, owner = np.zeros((3, len(unit), *bias.shape)), np.zeros((self.hands, self._depth, len(unit)))
        tools, grips = [], np.broadcast_to(np.array(robot.grip, float), (self.hands, 3))
        for hand, arm in enumerate(model.arms):
            *offsets, tool = _offsets(arm, transform(robot.base), grips[hand], scale)
            tools.append(tool)
            for link, (joint, offset) in enumerate(zip(arm.joints, offsets, strict=True)):
                own = sum(counts[:hand]) + link
                owner[hand, link, own] = unit[own]
                bias[link, hand] = offset if joint.slides else offset @ FIXED
                terms = [0 * SINE, 0 * COSINE, SHIFT] if joint.slides else [SINE, COSINE, 0 * SHIFT]
                weights[:, own, link, hand] = offset @ terms
        buffers: dict[str, Any] = {
            "limits": np.sort((model.limits * sizes - zero) / unit, axis=0),
            "unit": unit,
            "zero": zero,
            "link_bias": bias.ravel(),
            "link_weights": weights.reshape(3 * len(unit), -1),
            "tools": np.array(tools),
            "turning": owner * ~model.slides,
            "sliding": owner * model.slides,
            "products": _quaternion_products(),
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32), persistent=False)
        self.register_buffer("index", torch.tensor(self.columns), persistent=False)

    def frames(self, q: Tensor) -> Tensor:
        """(N, H, 3, 4) for (N, J) joints: each hand's rotation, and the point between its fingers."""
        return (self.joint_frames(q)[-1] @ self.tools)[:, :, :3]

    def linearised(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """`frames`, and the (N, H, 6, J) Jacobian per unit of the log.

        Its rows are that point's velocity and the angular velocity in radians, along the objects' axes.
        """
        joints = self.joint_frames(q)
        frames = (joints[-1] @ self.tools)[:, :, :3]
        _, _, axes, anchors = torch.stack(joints, dim=2)[:, :, :, :3].unbind(4)  # each (N, H, L, 3)
        linear = cross(axes, frames[:, :, None, :, 3] - anchors)
        jacobian = torch.cat([linear, axes], dim=3).transpose(2, 3) @ self.turning
        if self._slides:
            jacobian = jacobian + torch.cat([axes, 0 * axes], dim=3).transpose(2, 3) @ self.sliding
        return frames, jacobian

    def joint_frames(self, q: Tensor) -> list[Tensor]:
        """L of (N, H, 4, 4): the frame that each joint moves, whose z axis is the joint's."""
        values = torch.addcmul(self.zero, q, self.unit)
        terms = torch.cat([values.sin(), values.cos(), values], dim=1)
        links = torch.addmm(self.link_bias, terms, self.link_weights)
        first, *others = links.view(-1, self._depth, self.hands, 4, 4).unbind(1)
        frames = [first]
        for link in others:
            frames.append(frames[-1] @ link)
        return frames

    def poses(self, q: Tensor) -> Tensor:
        """(N, 7 * H): each hand's position and wxyz quaternion, of either sign."""
        frames = self.frames(q).reshape(-1, 12)
        outer = (frames @ self.products + torch.eye(4, device=q.device).flatten()).view(-1, 4, 4)
        # Each row of q qᵀ is a multiple of q, and the longest is the most exact.
        sizes, longest = torch.linalg.vector_norm(outer, dim=2, keepdim=True).max(dim=1, keepdim=True)
        turns = (outer.gather(1, longest.expand(-1, 1, 4)) / sizes)[:, 0]
        return torch.cat([frames[:, 3::4], turns], dim=1).view(-1, POSE * self.hands)

    def extend(self, rows: Tensor) -> Tensor:
        """(N, width) states, followed by their `poses`."""
        return torch.cat([rows, self.poses(rows.index_select(1, self.index))], dim=1)

    def extended(self, rows: np.ndarray) -> np.ndarray:
        """`extend` for an array, as float32."""
        parts = torch.as_tensor(rows, dtype=torch.float32).split(2**14)
        return np.concatenate([self.extend(part.to(self.unit.device)).numpy(force=True) for part in parts])

    def ranges(self, shown: np.ndarray) -> np.ndarray:
        """(2, J) the `limits`, widened to hold (N, J) joints; where there are none, by half a turn."""
        limits, unit = (it.double().numpy(force=True) for it in (self.limits, self.unit))
        ends = np.array([shown.min(axis=0), shown.max(axis=0)])
        limits = np.where(np.isfinite(limits), limits, ends + [[-np.pi], [np.pi]] / np.abs(unit))
        return np.array([np.minimum(limits[0], ends[0]), np.maximum(limits[1], ends[1])])

    def points(self, width: int) -> tuple[Point, ...]:
        """The hands, in what `extend` makes of states of this `width`."""
        poses = np.arange(width, width + POSE * self.hands).reshape(-1, POSE).tolist()
        return tuple(Point(tuple(pose[:3]), Angle(tuple(pose[3:]), "wxyz")) for pose in poses)


def solve_positive(matrix: Tensor, rhs: Tensor) -> Tensor:
    """The (N, n) solutions of (N, n, n) symmetric positive definite systems, for (N, n) right-hand sides."""
    if not torch.jit.is_tracing():
        return torch.linalg.solve_ex(matrix, rhs)[0]
    size, rows = int(matrix.shape[1]), torch.cat([matrix, rhs[:, :, None]], dim=2)
    basis = torch.eye(size, device=matrix.device)[:, :, None]
    for i in range(size):  # Gauss-Jordan elimination, which needs no pivoting here
        pivot = rows[:, i : i + 1] / rows[:, i : i + 1, i : i + 1]
        rows = rows - rows[:, :, i : i + 1] * pivot + basis[i] * pivot
    return rows[:, :, size]


def _offsets(arm: Arm, base: np.ndarray, grip: np.ndarray, scale: float) -> list[np.ndarray]:
    """With the joints at zero, the steps from the objects' frame through each joint's to the grip's."""
    frames = np.array([*map(_joint_frame, arm.joints), transform(arm.pose) @ transform(tuple(grip))])
    frames[:, :3, 3] *= scale
    return [base @ frames[0], *(np.linalg.inv(frames[:-1]) @ frames[1:])]


def _joint_frame(joint: Joint) -> np.ndarray:
    frame, axis = transform(joint.anchor), np.array(joint.axis) / np.linalg.norm(joint.axis)
    across = null_space(axis[None])[:, 0]
    frame[:3, :3] = np.column_stack([across, np.cross(axis, across), axis])
    return frame


def _quaternion_products() -> np.ndarray:
    """(12, 16): for each entry of a (3, 4) frame, what it adds to 4 q qᵀ - I."""
    products = np.zeros((12, 4, 4))
    for product, r in zip(products, np.eye(12).reshape(12, 3, 4)[:, :, :3], strict=True):
        product[0, 0], product[1:, 1:] = r.trace(), r + r.T - r.trace() * np.eye(3)
        product[0, 1:] = product[1:, 0] = (r - r.T)[[2, 0, 1], [1, 2, 0]]
    return products.reshape(12, 16)
