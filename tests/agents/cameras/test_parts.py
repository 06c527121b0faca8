"""The parts of vision that need no simulator."""

import numpy as np
import pytest
import torch

from pidm_agents import CameraCalibration
from pidm_agents.preprocess.sight import _signature
from pidm_agents.scene.vision.grasps import grasps
from pidm_agents.scene.vision.pinhole import View, rays, to_pixels


def test_a_ray_leads_back_to_its_spot(rng):
    spots, lens = rng.uniform(-1, 1, (50, 2)), np.array([1.7, 0.05, 0.02, -0.03])
    view = View(None, torch.eye(4)[None].double(), torch.tensor(lens)[None], None)
    assert view.project(torch.tensor(3 * rays(spots, lens)).T[None])[0].T.numpy() == pytest.approx(
        spots, abs=1e-3
    )
    assert view.project(-torch.tensor(rays(spots, lens)).T[None]).abs().amax(dim=1).min() > 1


def test_a_known_calibration_projects_as_opencv_does(rng):
    cv2 = pytest.importorskip("cv2")
    matrix, points = (
        np.array([[600.0, 0, 330], [0, 600, 230], [0, 0, 1]]),
        rng.uniform([-0.3, -0.2, 1], [0.3, 0.2, 2], (20, 3)),
    )
    known = CameraCalibration(matrix, [0, 0, 0, 1, 0, 0, 0], distortion=-0.1).calibration(
        (480, 640), 2, np.zeros((1, 3))
    )
    spots = View(None, torch.tensor(known.pose)[None], torch.tensor(known.lens)[None], None).project(
        torch.tensor(points).T[None]
    )
    theirs = cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, np.array([-0.1, 0, 0, 0]))[0][:, 0]
    assert to_pixels(spots[0].T.numpy(), (480, 640)) == pytest.approx(theirs, abs=0.1)


@pytest.mark.parametrize(
    ("levels", "found"),
    [
        ([1, 0, 1, 0], [(10, 15)]),
        ([0, 1, 0, 0.8, 0.1], [(5, 10), (15, 20)]),
        ([0, 0.1, 0, 1], [(15, 20)]),
        ([1, 1], []),
    ],
)
def test_grasps_are_where_a_gripper_closes_and_opens(levels, found, rng):
    closing = np.repeat(levels, 5) + (rng.normal(0, 0.01, 5 * len(levels)) if found else 0)
    assert [grasp[:2] for grasp in grasps(closing, 0)] == found


def test_pictures_that_differ_are_not_taken_for_a_frozen_one(rng):
    signatures = _signature(torch.from_numpy(rng.integers(0, 256, (5000, 600)) / 255).float())
    assert signatures.min() > 0 and signatures.diff(dim=0).all()
