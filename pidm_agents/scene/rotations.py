"""Orientations as unit quaternions (w, x, y, z) and as rotation vectors, in operations that ONNX has."""

import math

import torch
from torch import Tensor

from pidm_agents.scene.syntax import Angle

TINY = 1e-12


def _products() -> Tensor:
    """(16, 10): from the products of a quaternion's parts to its matrix, and last to its squared length."""
    table, eye = torch.zeros(4, 4, 10), torch.eye(3)
    table[0, 0, :9], table[..., 9] = eye.flatten(), torch.eye(4)
    table[0, 1:, :9] = 2 * torch.linalg.cross(eye[:, None], eye[None]).mT.flatten(1)
    table[1:, 1:, :9] = 2 * torch.eye(9).view(3, 3, 9) - eye[:, :, None] * eye.flatten()
    return table.flatten(0, 1)


_PRODUCTS, _QUARTER, _ENTRY = _products(), torch.tensor([[0.0, -1], [1, 0]]), torch.eye(9).view(3, 3, 9)
_TURN_PARTS = torch.stack(
    [
        -2 * _ENTRY[1, 2],
        2 * _ENTRY[0, 2],
        _ENTRY[2, 2],
        _ENTRY[1, 0] - _ENTRY[0, 1],
        _ENTRY[0, 0] + _ENTRY[1, 1],
    ],
    1,
)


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


def matrices(orientations: Tensor) -> Tensor:
    """(..., 3, 3) rotation matrices for (..., 4) quaternions of any length."""
    products = (orientations[..., None] * orientations[..., None, :]).flatten(-2) @ _PRODUCTS.to(orientations)
    return (products[..., :9] / (products[..., 9:] + TINY)).reshape(*orientations.shape[:-1], 3, 3)


def from_turns(turns: Tensor) -> Tensor:
    """(..., 3, 3) rotation matrices for (..., 3) *turns*: a heading about z, last, and then a tilt.

    The tilt is a rotation vector along x and y, whose length is ``2 * tan(angle / 2)``. The heading is in
    radians, and may go beyond half a turn, as a wrist's does.
    """
    half, tilt = turns[..., 2:] / 2, turns[..., :2] / 2
    cos, sin = half.cos(), half.sin()
    return matrices(torch.cat([cos, cos * tilt + sin * (tilt @ _QUARTER.to(tilt)), sin], dim=-1))


def to_turns(rotations: Tensor) -> Tensor:
    """The inverse of `from_turns`, with headings of at most half a turn."""
    parts = rotations.flatten(-2) @ _TURN_PARTS.to(rotations)
    tilt, upright, sin, cos = parts.split_with_sizes([2, 1, 1, 1], dim=-1)
    return torch.cat([tilt / (upright + 1.000001), torch.atan2(sin, cos + TINY)], dim=-1)


def shortest(angles: Tensor) -> Tensor:
    """`angles` in radians, as at most half a turn either way."""
    return angles.add((angles / math.tau).round(), alpha=-math.tau)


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
    """The (..., 1) lengths, kept above zero."""
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True) + TINY
