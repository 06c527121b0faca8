"""The inverse model: the recorded action, plus what makes the coordinates take another step than they did.

Each coordinate's next step is ``inertia * velocity + drive * (command + disturbance)``.
"""

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.follower.recordings import Recordings
from pidm_agents.algorithms.pidm.follower.reference import Row
from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings
from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.scene.joints import TINY


class Response(BufferModule):
    """Where a hand moves otherwise than predicted, as by sag or a load, an observer cancels the disturbance.

    Joints that move no known hand have no such feedback, so that the recorded targets suit other servos too.
    """

    model: Tensor  # (11, coordinates), whose rows `fit` names
    spread: Tensor  # (coordinates, action width) from commands to actions; 0 for a switch
    bounds: Tensor  # (2, action width)

    def __init__(self, bounds: np.ndarray) -> None:
        super().__init__(*Response.__annotations__)
        self.keep(bounds=bounds)

    def fit(self, recordings: Recordings, speeds: np.ndarray, tuning: FollowerSettings, gain: float) -> None:
        """`speeds` are the largest steps, and `gain` scales the feedback."""
        joints, data, smooth = recordings.joints, recordings.dataset, recordings.smooth
        target, fitted, (inertia, drive) = joints.is_target, joints.in_hand, _dynamics(recordings)
        lag, damping = (1 - inertia) / drive, tuning.braking * inertia / drive * ~target
        rate = tuning.gain - tuning.gain_per_inertia * inertia if recordings.models else tuning.joint_gain
        on_drift = ~target * (lag + damping)  # a servo follows its target by itself
        on_gap = on_drift * rate * (gain if recordings.models else 1)
        trust = fitted * (tuning.trust * (1 + target) + tuning.trust_per_inertia * inertia) / drive
        largest = 1.5 * np.maximum(abs(recordings.commands[data.acted]).max(axis=0), lag * speeds)
        allowed = abs(self.bounds.numpy(force=True)).max(axis=0)[joints.actions] * abs(joints.gain)
        limit = np.where(target, np.inf, np.minimum(largest, allowed + abs(joints.bias)))
        most = tuning.disturbance * np.minimum(largest, limit)
        model = [target, on_drift, on_gap, damping, inertia, drive, trust, -most, most, 1 / limit, ~target]
        spread = np.eye(len(smooth))[joints.actions] * (smooth[joints.actions] / joints.gain)[:, None]
        self.keep(model=np.array(model, float), spread=spread)

    @derived
    def parts(self) -> tuple[Tensor, ...]:
        """The rows of `model`."""
        return self.model.unbind()

    def forward(
        self, row: Row, pace: Tensor, aim: tuple[Tensor, Tensor], now: tuple[Tensor, ...], anew: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The actions, the pose that they should lead to, and the observer's next state.

        `aim` is the shift from the row's pose and its drift in this step. `now` is the deviation from that
        pose, the velocity, and the observer's state, which is void where the row was taken up `anew`.
        """
        target, on_drift, on_gap, damping, inertia, drive, trust, least, most, per_limit, moves = self.parts
        (shift, drift), (deviation, velocity, observer), pace = aim, now, target.addcmul(moves, pace)
        pose, excess = row.pose + deviation, velocity.addcmul(pace, row.velocity, value=-1)
        disturbance = observer.addcmul(trust, pose).clamp(least, most) * ~anew
        moving = moves * row.command  # the part of the command that the pace scales
        usual, gap = pace * moving, shift - deviation
        command = (usual - disturbance).addcmul(on_drift, drift).addcmul(on_gap, gap) - damping * excess
        command = command / (command * per_limit).abs().amax(dim=1, keepdim=True).clamp_min(1)
        push = (command - usual + disturbance).addcmul(target, gap)
        expected = pose.addcmul(pace, row.step).addcmul(inertia, excess).addcmul(drive, push)
        actions = self.changed(row.action, (command - moving).addcmul(target, shift))
        return actions, expected, disturbance.addcmul(trust, expected, value=-1)

    def changed(self, actions: Tensor, commands: Tensor) -> Tensor:
        """`actions` with (N, coordinates) `commands` added."""
        return torch.addmm(actions, commands, self.spread).clamp(*self.bounds.unbind())


def _dynamics(recordings: Recordings) -> np.ndarray:
    """(2, coordinates) inertia and drive. An arm's servos share one lag, as some of them may hardly move."""
    joints, rows = recordings.joints, recordings.dataset.acted
    if recordings.models:
        models = [recordings.models[int(is_turn)] for is_turn in joints.period > 0]
        return np.array([(model.inertia, model.drive) for model in models]).T
    arm = joints.in_hand & joints.is_target
    leads, steps = (it[rows][:, arm] for it in (recordings.commands, recordings.steps))
    lag = ((leads - leads.mean(axis=0)) * steps).sum() / (steps.var(axis=0).sum() * len(steps) + TINY)
    return np.array([0.0 * arm, np.where(arm, 1 / max(lag, 1), 1)])
