"""Against SciPy's rotations."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from pidm_agents.scene.rotations import axes, cross, from_turns, matrices, quaternions, to_turns
from pidm_agents.scene.syntax import Angle

RNG = np.random.default_rng(0)
EDGES = Rotation.from_rotvec([[0, 0, 0], [1e-7, 0, 0], [0, 3.14, 0]])
SOME, OTHERS = (Rotation.from_quat(np.vstack([EDGES.as_quat(), RNG.normal(size=(50, 4))])) for _ in range(2))


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


def wxyz(rotations):
    return tensor(np.roll(rotations.as_quat(), 1, axis=1))


@pytest.mark.parametrize(
    ("kind", "values"),
    [("rotvec", SOME.as_rotvec()), ("xyzw", -3 * SOME.as_quat()), ("wxyz", wxyz(SOME).numpy())],
)
def test_every_kind_of_orientation_turns_the_axes_alike(kind, values):
    found = axes(quaternions(Angle(tuple(range(values.shape[1])), kind), tensor(values)))
    np.testing.assert_allclose(found, SOME.as_matrix().transpose(0, 2, 1), atol=1e-5)


def test_an_angle_turns_about_the_third_axis():
    degrees = np.linspace(-400, 400, 17)[:, None]
    expected = Rotation.from_rotvec(np.radians(degrees) * [0, 0, 1]).as_matrix().transpose(0, 2, 1)
    np.testing.assert_allclose(
        axes(quaternions(Angle((0,), period=360), tensor(degrees))), expected, atol=1e-5
    )


def test_an_absent_objects_quaternion_turns_nothing():
    absent = quaternions(Angle((0, 1, 2, 3), "wxyz"), torch.zeros(1, 4))
    assert torch.equal(axes(absent)[0], torch.eye(3)) and not to_turns(matrices(absent)).any()


def test_a_quaternion_of_any_length_gives_its_matrix():
    np.testing.assert_allclose(matrices(-3 * wxyz(SOME)), SOME.as_matrix(), atol=1e-5)


def test_a_turn_is_a_heading_and_then_a_tilt():
    headings, tilts = RNG.uniform(-3.1, 3.1, (50, 1)), RNG.uniform(-1, 1, (50, 2))
    expected = Rotation.from_rotvec(np.c_[tilts, 0 * headings]) * Rotation.from_euler("z", headings)
    angles = np.linalg.norm(tilts, axis=1, keepdims=True)
    turns = tensor(np.c_[tilts / angles * 2 * np.tan(angles / 2), headings])
    np.testing.assert_allclose(from_turns(turns), expected.as_matrix(), atol=1e-5)
    np.testing.assert_allclose(to_turns(tensor(expected.as_matrix())), turns, atol=1e-4)


def test_exactly_half_a_turn_is_seen():
    assert to_turns(torch.diag(tensor([-1, -1, 1]))).abs().tolist() == pytest.approx([0, 0, np.pi])


def test_the_exported_cross_product_is_the_same(monkeypatch):
    monkeypatch.setattr(torch.jit, "is_tracing", lambda: True)
    first, second = SOME.as_rotvec(), OTHERS.as_rotvec()
    np.testing.assert_allclose(cross(tensor(first), tensor(second)), np.cross(first, second), atol=1e-5)
