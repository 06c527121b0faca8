"""Orientations as unit quaternions (w, x, y, z) and as rotation vectors, in operations that ONNX has."""

import math

import torch
from torch import Tensor

from pidm_agents.scene.syntax import Angle

TINY = 1e-12


def quaternions(angle: Angle, rows: Tensor) -> Tensor:
    """(N, 4) for observation rows. A single angle turns the first axis towards the second."""
    values = rows[:, list(angle.columns)]
    if angle.kind == "angle":
        half = values * (math.pi / angle.period)
        return torch.cat([half.cos(), 0 * half, 0 * half, half.sin()], dim=1)
    if angle.kind == "rotvec":
        turn = size(values)
        return torch.cat([(turn / 2).cos(), values / turn * (turn / 2).sin()], dim=1)
    return values[:, [3, 0, 1, 2] if angle.kind == "xyzw" else [0, 1, 2, 3]] / size(values)


def turn_between(before: Tensor, after: Tensor) -> Tensor:
    """The shortest (N, 3) rotation vectors, in the world's axes, from one (N, 4) orientation to another."""
    w = (before * after).sum(dim=1, keepdim=True)
    v = before[:, :1] * after[:, 1:] - after[:, :1] * before[:, 1:] + cross(before[:, 1:], after[:, 1:])
    angle = size(v)
    return v / angle * torch.where(w < 0, -2.0, 2.0) * (angle / (w.abs() + TINY)).atan()


def turned(vectors: Tensor, turns: Tensor) -> Tensor:
    """(N, count, 3) vectors, rotated by (N, 3) rotation vectors (Rodrigues' formula)."""
    angle = size(turns)[:, None]
    axis = turns[:, None] / angle
    across = cross(axis, vectors)
    return vectors.addcmul(angle.sin(), across).addcmul(1 - angle.cos(), cross(axis, across))


def axes(orientations: Tensor) -> Tensor:
    """(N, 3, 3): row i is where (N, 4) quaternions turn the i-th axis."""
    basis, v = torch.eye(3, device=orientations.device), orientations[:, None, 1:]
    across = 2 * cross(v, basis + 0 * v)
    return basis + orientations[:, None, :1] * across + cross(v, across)


def cross(first: Tensor, second: Tensor) -> Tensor:
    """The cross product along the last axis."""
    if not torch.jit.is_tracing():
        return torch.linalg.cross(first, second)
    return (first * second[..., [1, 2, 0]] - first[..., [1, 2, 0]] * second)[..., [1, 2, 0]]


def size(vectors: Tensor) -> Tensor:
    """The (N, 1) lengths, kept above zero."""
    return torch.linalg.vector_norm(vectors, dim=1, keepdim=True) + TINY
