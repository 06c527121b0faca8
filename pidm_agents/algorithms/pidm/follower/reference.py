"""The reference: the demonstrations, row after row. One way to play one of them is a *course*."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.follower.recordings import Recordings
from pidm_agents.base.buffers import BufferModule, derived


class Courses(NamedTuple):
    """What a warp makes of the recordings. Each array has a line for each row of the reference."""

    rows: np.ndarray  # of the recordings
    last: np.ndarray  # the row at which progress stops
    plan: np.ndarray  # (rows, width) whatever the warp needs to know there
    smooth: np.ndarray  # (width,) which of those numbers mean something between two rows
    stages: np.ndarray  # how far the task has got; an episode spans about 100
    prior: np.ndarray  # (2, rows) the cost of taking up each at an episode's start, and later
    ends: np.ndarray  # whether a mere piece of the task ends there, so that another course must go on
    required: np.ndarray  # (rows, cues) whether each must have its demonstrated value
    speeds: np.ndarray  # (coordinates,) the largest step that each should make
    columns: np.ndarray  # (coordinates,) where each is in an observation, or -1
    easing: float  # the fewest steps in which the offset from a row that is taken up may fade


class Row(NamedTuple):
    """The reference at a place, which may lie between two rows. Each is (N, something)."""

    pose: Tensor  # of the coordinates
    velocity: Tensor  # their last step
    step: Tensor  # and their next
    command: Tensor  # see `Recordings.commands`
    action: Tensor
    plan: Tensor
    fraction: Tensor  # of the way to the next row

    def deviation(self, observation: Tensor, columns: Tensor, period: Tensor) -> Tensor:
        """Of the joints in these `columns` from the pose, the short way round."""
        deviation = observation.index_select(1, columns) - self.pose
        return deviation.addcmul(period, (deviation / period.clamp_min(1e-9)).round(), value=-1)


class Warped(NamedTuple):
    """What a warp makes of an observation at a row. The first two are (N, coordinates), the next (N, 1)."""

    deviation: Tensor  # of the coordinates from the row's pose
    shift: Tensor  # the deviation that they should have
    pace: Tensor  # rows a step that the gap between the two allows
    limit: Tensor  # and that the change of the shift does
    alarm: Tensor  # 1 if the row `goto` must be taken up now; less, if only when that adds up to 1; else 0
    goto: Tensor
    memory: Tensor  # the warp's own


class Reference(BufferModule):
    """A table of each `Row`."""

    table: Tensor  # (rows, width): the parts of a row, but for the step
    sizes: Tensor  # their widths
    smooth: Tensor  # (width,) 0 where a value between two rows would mean nothing
    last: Tensor  # (rows,) see `Courses`

    def __init__(self) -> None:
        super().__init__(*Reference.__annotations__)

    def fit(self, recordings: Recordings, courses: Courses) -> None:
        """Take in the courses."""
        joints, rows = recordings.joints, courses.rows
        velocities = np.roll(recordings.steps, 1, axis=0)  # an episode's last step is zero
        parts = [it[rows] for it in (recordings.poses, velocities, recordings.commands, recordings.played)]
        blends = np.isin(range(len(recordings.smooth)), joints.actions[joints.is_target]) & recordings.smooth
        smooth = [np.ones(2 * len(joints)), joints.is_target, blends, courses.smooth]
        self.keep(table=np.hstack([*parts, courses.plan]), smooth=np.concatenate(smooth), last=courses.last)
        self.keep(sizes=np.array([part.shape[1] for part in (*parts, courses.plan)]))

    @derived
    def widths(self) -> list[int]:
        """`sizes`."""
        return self.sizes.tolist()

    def forward(self, place: Tensor) -> tuple[Row, Tensor]:
        """The row at the (N, 1) `place`, and the (N, 1) place at which progress from there stops."""
        rows = place.long().view(-1)
        last, here = self.last.index_select(0, rows), self.table.index_select(0, rows)
        change = self.table.index_select(0, torch.minimum(rows + 1, last)) - here
        fraction = (place - place.floor()).float()
        between = torch.addcmul(here, fraction * self.smooth, change)
        pose, velocity, command, action, plan = between.split_with_sizes(self.widths, dim=1)
        row = Row(pose, velocity, change[:, : self.widths[0]], command, action, plan, fraction)
        return row, last[:, None].double()
