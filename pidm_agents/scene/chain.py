"""A robot's geometry as plain numbers, which a checkpoint can hold. Lengths are metres, angles radians."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pidm_agents.base.settings import Checked

MAX_ARMS, MAX_JOINTS = 4, 16  # the second is of one arm
Vector = tuple[float, float, float]


def signed(**arguments: Any) -> Any:
    """A field whose numbers may be negative."""
    return field(metadata={"signed": True}, **arguments)


@dataclass(frozen=True)
class Joint(Checked):
    """Its axis goes through its anchor. Both are in the model's frame, with every joint at zero."""

    name: str
    axis: Vector = signed()
    anchor: Vector = signed()
    limits: tuple[float, float] | None = signed(default=None)
    slides: bool = False


@dataclass(frozen=True)
class Arm(Checked):
    """The joints from the base to the wrist, and the hand's pose with all of them at zero."""

    hand: str
    joints: tuple[Joint, ...]
    pose: tuple[float, float, float, float, float, float, float] = signed()  # xyz and wxyz
    at_fingers: bool = False  # whether that is known to be the point between the fingers

    def __post_init__(self) -> None:
        joints = tuple(it if isinstance(it, Joint) else Joint(**it) for it in self.joints)
        if not 1 <= len(joints) <= MAX_JOINTS:
            raise ValueError(f"{len(joints)} joints lead to {self.hand!r}, and an arm has 1 to {MAX_JOINTS}")
        object.__setattr__(self, "joints", joints)
        super().__post_init__()

    @property
    def length(self) -> float:
        """From the first joint to the hand, when stretched."""
        path = np.array([*(joint.anchor for joint in self.joints), self.pose[:3]])
        travel = sum(np.ptp(joint.limits or (0, 1)) for joint in self.joints if joint.slides)
        return float(np.linalg.norm(np.diff(path, axis=0), axis=1).sum() + travel)


@dataclass(frozen=True, repr=False)
class Model(Checked):
    """One arm, or several."""

    name: str
    arms: tuple[Arm, ...]
    encoder_steps: int = 0  # in a turn of each joint, where that is known

    def __post_init__(self) -> None:
        arms = tuple(it if isinstance(it, Arm) else Arm(**it) for it in self.arms)
        if not 1 <= len(arms) <= MAX_ARMS:
            raise ValueError(f"{self.name} has {len(arms)} arms; name 1 to {MAX_ARMS} with Robot(hands=...)")
        object.__setattr__(self, "arms", arms)
        super().__post_init__()

    def __repr__(self) -> str:
        return f"<{self.name}: {' and '.join(str(len(arm.joints)) for arm in self.arms)} joints>"

    @property
    def joints(self) -> list[Joint]:
        """Arm after arm."""
        return [joint for arm in self.arms for joint in arm.joints]

    @property
    def limits(self) -> np.ndarray:
        """(2, joints), infinite where there are none."""
        return np.array([joint.limits or (-np.inf, np.inf) for joint in self.joints], float).T

    @property
    def slides(self) -> np.ndarray:
        """(joints,) whether each is prismatic."""
        return np.array([joint.slides for joint in self.joints])


def transform(pose: tuple[float, ...]) -> np.ndarray:
    """The (4, 4) matrix of a position, or of a position and a wxyz quaternion."""
    matrix = np.eye(4)
    matrix[:3, 3] = pose[:3]
    if pose[3:]:
        matrix[:3, :3] = Rotation.from_quat(np.roll(pose[3:], -1)).as_matrix()
    return matrix
