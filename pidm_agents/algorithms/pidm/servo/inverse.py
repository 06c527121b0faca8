"""The inverse model: as simple as a servo. It gives the recorded action, moved as the path is moved."""

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.servo.recordings import Recordings
from pidm_agents.preprocess.buffers import BufferModule, derived

FEEDBACK = 0.15  # the share of its gap that a velocity closes in a step; low enough for a delayed robot


class ServoInverseModel(BufferModule):
    """A joint's *command* is the change of its target, or its step, in its own units."""

    spread: Tensor  # (joints, action width) from commands to actions; 0 for an action of two values
    is_target: Tensor  # (joints,)
    still: Tensor  # (2, action width): 1 for each velocity, and its value that moves nothing
    wrap: Tensor  # (2, action width): the lowest value and the period of a target that wraps; else 0

    def __init__(self) -> None:
        super().__init__("spread", "is_target", "still", "wrap")

    def fit(self, recordings: Recordings) -> None:
        """Take in the demonstrations."""
        joints, data, smooth = recordings.joints, recordings.dataset, recordings.smooth
        spread, still = np.zeros((len(joints), len(smooth))), np.zeros((2, len(smooth)))
        spread[np.arange(len(joints)), joints.actions] = smooth[joints.actions] / joints.gain
        moves = ~joints.is_target & smooth[joints.actions]
        still[:, joints.actions] = moves, moves * -joints.bias / joints.gain
        recorded, period = data.actions[data.acted], np.zeros(len(smooth))
        period[joints.actions] = joints.is_target * joints.period / abs(joints.gain)
        period *= (np.ptp(recorded, axis=0) < 1.001 * period) & (np.ptp(recorded, axis=0) > 0.8 * period)
        lowest = np.where(recorded.min(axis=0) < 0, -period / 2, 0)
        self.keep(spread=spread, is_target=joints.is_target, still=still, wrap=np.array([lowest, period]))

    @derived
    def wraps(self) -> bool:
        """Whether any target does."""
        return bool(self.wrap.any())

    def forward(self, recorded: Tensor, pace: Tensor, shift: Tensor, drift: Tensor, gap: Tensor) -> Tensor:
        """The actions for a course that is played at `pace` and moved by `shift`, which changes by `drift`
        a step. The joints lie `gap` short of that, which a servo closes by itself and a velocity must."""
        commands = torch.where(self.is_target, shift, drift.add(gap, alpha=FEEDBACK))
        slowed = (1 - pace) * self.still[0] * (self.still[1] - recorded)
        actions = torch.addmm(recorded + slowed, commands, self.spread)
        if not self.wraps:
            return actions
        lowest, period = self.wrap.unbind()
        return actions - period * ((actions - lowest) / period.clamp_min(1e-9)).floor()
