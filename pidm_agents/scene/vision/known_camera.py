"""`CameraCalibration`: a camera's calibration as a user has it, in OpenCV's terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pidm_agents.base.settings import Checked, build
from pidm_agents.scene.chain import Vector, signed, transform
from pidm_agents.scene.vision.camera_fit import DELAYS
from pidm_agents.scene.vision.pinhole import Calibration, to_spots


@dataclass(frozen=True)
class CameraCalibration(Checked):
    """What ``cameras=`` takes for a known camera. Its z axis looks ahead, and its y axis points down."""

    matrix: tuple[Vector, Vector, Vector] = signed()
    """OpenCV's camera matrix, in the pixels of the observation's picture."""
    pose: tuple[float, ...] = signed()
    """Its (x, y, z) and (w, x, y, z), in the frame and the unit of the hand's position."""
    distortion: float = signed(default=0.0)
    """OpenCV's k1."""
    hand: int | None = None
    """The number of the hand that it rides on, from 0. `pose` is then in that hand's frame."""
    delay: int = 0
    """Steps by which its pictures are older than the joints."""

    def __post_init__(self) -> None:
        for name in ("matrix", "pose"):
            object.__setattr__(self, name, np.asarray(getattr(self, name)).tolist())
        super().__post_init__()
        if len(self.pose) != 7 or not abs(np.linalg.norm(self.pose[3:]) - 1) < 0.01:
            raise ValueError(
                f"a camera's pose is (x, y, z) and a unit quaternion (w, x, y, z), not {self.pose}"
            )
        (across, _, _), (_, down, _), last = self.matrix
        if last != (0, 0, 1) or not 0 < 0.9 * across < down < 1.1 * across:
            raise ValueError(f"a camera's matrix is [[f, 0, x], [0, f, y], [0, 0, 1]], not {self.matrix}")
        if self.delay not in DELAYS:
            raise ValueError(f"a camera's delay is at most {DELAYS[-1]} steps, not {self.delay}")

    def calibration(self, shape: tuple[int, ...], frames: int, grips: np.ndarray) -> Calibration:
        """For pictures of this `shape`, and `Links` with so many `frames` and these (hands, 3) `grips`."""
        (across, _, x), (_, down, y), _ = self.matrix
        if not (0 < x < shape[1] and 0 < y < shape[0]):
            raise ValueError(f"a camera's matrix has its middle at {x:g}, {y:g}, outside pictures of {shape}")
        focal, pose, mount = (across + down) / shape[1], transform(self.pose), 0
        if self.hand is not None:
            if self.hand >= len(grips):
                raise ValueError(
                    f"a camera rides on hand {self.hand}, but the hands are 0 to {len(grips) - 1}"
                )
            pose[:3, 3], mount = pose[:3, 3] - grips[self.hand], frames - len(grips) + self.hand
        lens = np.r_[focal, -self.distortion / focal**2, to_spots(np.array([x, y]), shape)]
        return Calibration(mount, pose, lens, self.delay)


def as_cameras(given: Any) -> Any:
    """The setting ``cameras``, also from the dicts that a checkpoint or a suite has."""
    if not isinstance(given, Mapping):
        return given
    return {
        name: build(CameraCalibration, {}, None, it) if isinstance(it, Mapping) else it
        for name, it in given.items()
    }
