"""Faster forms of the slowest parts of a Meta-World step. They give the library's values, to rounding."""

from types import FunctionType
from typing import Any

import numpy as np


def with_shortcuts(base: Any) -> Any:
    """A subclass of one of Meta-World's environments, with faster observations and contact tests."""
    original = base._get_quat_objects
    names = {**original.__globals__, "Rotation": _Rotation}

    class Faster(base):
        _get_quat_objects = FunctionType(original.__code__, names, closure=original.__closure__)

        def _get_curr_obs_combined_no_goal(self) -> np.ndarray:
            gap = self.data.body("rightclaw").xpos - self.data.body("leftclaw").xpos
            positions, quaternions = self._get_pos_objects(), self._get_quat_objects()
            observation = np.zeros(18)
            observation[:3], observation[3] = self.get_endeff_pos(), min(np.sqrt(gap @ gap) / 0.1, 1.0)
            for i in range(len(positions) // 3):
                slot = observation[4 + 7 * i :]
                slot[:3], slot[3:7] = positions[3 * i : 3 * i + 3], quaternions[4 * i : 4 * i + 4]
            return observation

        def touching_object(self, object_geom_id: int) -> bool:
            data, contacts = self.data, self.data.contact
            own = (contacts.geom == object_geom_id).any(1)
            pairs, forces = contacts.geom[own], data.efc_force[contacts.efc_address[own]]
            pads = (data.geom(name).id for name in ("leftpad_geom", "rightpad_geom"))
            return all(forces[(pairs == pad).any(1)].sum() > 0 for pad in pads)

    return Faster


class _Rotation:
    """SciPy's ``Rotation.from_matrix(matrix).as_quat()``, for a matrix that is known to be a rotation."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._rows = matrix.tolist()

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> "_Rotation":
        return cls(matrix)

    def as_quat(self) -> np.ndarray:
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = self._rows
        trace = xx + yy + zz
        multiples = (  # of the quaternion, by its x, y, z and w; the largest is the most exact
            (1 - trace + 2 * xx, yx + xy, zx + xz, zy - yz),
            (yx + xy, 1 - trace + 2 * yy, zy + yz, xz - zx),
            (zx + xz, zy + yz, 1 - trace + 2 * zz, yx - xy),
            (zy - yz, xz - zx, yx - xy, 1 + trace),
        )
        sizes = [xx, yy, zz, trace]
        best = np.array(multiples[sizes.index(max(sizes))])
        return best / np.sqrt(best @ best)
