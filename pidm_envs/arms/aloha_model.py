"""The MuJoCo model of ALOHA's two arms, from the files of gym-aloha."""

from typing import Any

import numpy as np

from pidm_envs.extras import require

SIDES = ("left", "right")
ARM_JOINTS = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate")
JOINT_NAMES = tuple(f"{side}_{joint}" for side in SIDES for joint in (*ARM_JOINTS, "gripper"))
GRIPPERS = [6, 13]  # their columns among `JOINT_NAMES`
# Of the model's 16 joints and actuators, those of `JOINT_NAMES`. A gripper's is its first finger.
MODEL_COLUMNS = [*range(7), *range(8, 15)]
FINGER_CLOSED, FINGER_OPEN = 0.01844, 0.058  # metres from the middle, at a gripper value of 0 and of 1
START = (0.0, -0.96, 1.16, 0.0, -0.3, 0.0, 0.02239, -0.02239) * 2  # the model's 16 joints


def load_model(task: str) -> Any:
    """The ``MjModel`` of ``"transfer-cube"`` or ``"insertion"``."""
    assets = require("gym_aloha.constants", "aloha", "ALOHA").ASSETS_DIR
    path = assets / f"bimanual_viperx_{task.replace('-', '_')}.xml"
    return require("mujoco", "aloha", "ALOHA").MjModel.from_xml_path(str(path))


def to_model(joints: np.ndarray) -> np.ndarray:
    """The values of the model's 16 joints, for 14 values in the order of `JOINT_NAMES`."""
    arms = np.array(joints, float).reshape(2, 7)
    fingers = FINGER_CLOSED + arms[:, 6] * (FINGER_OPEN - FINGER_CLOSED)
    return np.column_stack([arms[:, :6], fingers, -fingers]).ravel()


def from_model(values: np.ndarray) -> np.ndarray:
    """The 14 values of `JOINT_NAMES`, for those of the model's joints."""
    joints = values[MODEL_COLUMNS]
    joints[GRIPPERS] = (joints[GRIPPERS] - FINGER_CLOSED) / (FINGER_OPEN - FINGER_CLOSED)
    return joints.astype(np.float32)
