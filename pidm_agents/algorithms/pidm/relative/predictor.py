"""The predictor: where the demonstrator's hand would be, had the objects lain as they do now."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.relative.course import Course, Row
from pidm_agents.preprocess.buffers import BufferModule, derived
from pidm_agents.scene.rotations import cross, quaternions, size, turn_between, turned
from pidm_agents.scene.syntax import Point

HURRY = 4.0  # rows that a push may skip in a step
COASTING = 2.0  # steps: a push aims from where the object will then be


class Moved(NamedTuple):
    """The demonstrator's state, moved to the objects."""

    gap: Tensor  # (N, 3) from the hand to where the demonstrator's would be
    shift: Tensor  # (N, 3) what the moving adds to the demonstrator's next step
    lost: Tensor  # (N, 1) whether the object is not where the hand should have brought it
    hurry: Tensor | None  # (N, 1) a factor for the rows to go on, where a push is ahead or behind


class RelativePredictor(BufferModule):
    """Keeps the courses, one after another. An episode's *frame* is (N, 3, 3): the offset of its course, the
    object's slip in the hand, and the course's turn as a rotation vector."""

    table: Tensor  # (rows, the numbers of a `Row`)
    links: Tensor  # (rows, 2) where another try starts, and the last row of the course
    orientations: Tensor  # (rows, oriented points, 4) as demonstrated
    starts: Tensor  # (courses,) first rows
    warp_cost: Tensor  # (courses, points, points)
    costs: Tensor  # (courses,)

    def __init__(self, points: tuple[Point, ...]) -> None:
        super().__init__("table", "links", "orientations", "starts", "warp_cost", "costs")
        self.oriented = {i: point.angle for i, point in enumerate(points) if i and point.angle}
        self.shapes = Row.shapes(len(points))
        self.sizes = [math.prod(shape) for shape in self.shapes]

    def fit(self, courses: list[Course], observations: Tensor) -> None:
        """`observations` has one row for each row of the courses."""
        sizes = np.array([len(course.steps) for course in courses])
        starts = np.cumsum(sizes) - sizes
        table = [np.hstack([part.reshape(len(part), -1) for part in course.rows]) for course in courses]
        back = np.concatenate([start + course.back for start, course in zip(starts, courses, strict=True)])
        facing = [quaternions(angle, observations) for angle in self.oriented.values()]
        self.keep(
            table=np.vstack(table),
            links=np.column_stack([back, np.repeat(starts + sizes - 1, sizes)]),
            orientations=torch.stack(facing, dim=1) if facing else torch.empty(0),
            starts=starts,
            warp_cost=np.stack([course.warp_cost for course in courses]),
            costs=np.array([course.cost for course in courses]),
        )

    @derived
    def aims(self) -> bool:
        """Whether any course aims a push."""
        return bool(self.row(self.starts).aim.any() or self.row(self.links[:, 1].unique()).aim.any())

    @derived
    def first_points(self) -> Tensor:
        """(courses, points, 3)."""
        return self.row(self.starts).points

    def row(self, rows: Tensor) -> Row:
        """The (N,) `rows` of the table."""
        parts = self.table.index_select(0, rows).split_with_sizes(self.sizes, dim=1)
        return Row(*(p.view(-1, *s) if len(s) > 1 else p for p, s in zip(parts, self.shapes, strict=True)))

    def choose(self, points: Tensor, seen: Tensor) -> Tensor:
        """The (N,) courses that cost least to warp to fit (N, points, 3)."""
        bends = self.warp_cost @ ((points[:, None] - self.first_points) * seen[:, None])
        return (bends.square().sum(dim=(2, 3)) + self.costs).argmin(dim=1)

    def move(
        self,
        observation: Tensor,
        points: Tensor,
        before: Tensor,
        rows: Tensor,
        row: Row,
        frame: Tensor,
        pace: Tensor,
    ) -> tuple[Moved, Tensor]:
        """The state at `row`, and the next frame. `before` are the last step's `points`."""
        offset, grip, turn = frame.unbind(1)
        offsets, hurry, turning = torch.bmm(row.weights, points - row.points), None, None
        if self.oriented or (self.aims and (torch.jit.is_tracing() or row.lever_arms.any())):
            way = torch.bmm(row.aim[:, None], torch.lerp(points, before, -COASTING))
            change = _shortest(self._wanted_turn(observation, way, rows, row) - turn) * (row.turn * pace)
            turn = turn + change
            arms = turned(row.lever_arms, turn)
            swing, command = (arms - row.lever_arms).split_with_sizes([1, 1], dim=1)
            offsets = offsets.addcmul(row.weights[:, :, :1], swing, value=-1)  # the hand is meant to be there
            turning = cross(change, arms[:, 0]).addcmul(command[:, 0], pace)
            if self.aims:  # by how far the goal is still ahead of the push
                left = (way[:, 0] * arms[:, 1]).sum(dim=1, keepdim=True) / size(row.command)
                hurry = 1 + row.pushing[:, :1] * ((row.pushing[:, 1:] - left) / size(row.velocity)).clamp(
                    -1, HURRY
                )
        hand, anchor, slip, check = offsets.unbind(1)
        left = anchor - offset
        shift = left * torch.where(left < 0, row.blend_rate_down, row.blend_rate_up) * pace
        offset = offset + shift
        gap = offset - hand
        if turning is not None:  # a pushed object's own motion is not asked of the hand again
            shift = torch.where(row.pushing[:, 1:] == 0, shift + turning, turning)
        grip = torch.lerp(grip, slip, row.grip)
        lost = torch.linalg.vector_norm(check, dim=1, keepdim=True) > row.slack
        return Moved(gap + grip, shift, lost, hurry), torch.stack([offset, grip * ~lost, turn], dim=1)

    def _wanted_turn(self, observation: Tensor, way: Tensor, rows: Tensor, row: Row) -> Tensor:
        """The anchor's turn from its demonstrated pose, or that of a push's (N, 1, 3) `way` to go."""
        turns = [
            row.facing[:, point : point + 1]
            * turn_between(self.orientations[:, i][rows], quaternions(angle, observation))
            for i, (point, angle) in enumerate(self.oriented.items())
        ]
        if self.aims:
            flat = (row.plane * way).sum(dim=2)
            ahead, aside = flat.split_with_sizes([1, 1], dim=1)
            turns.append(cross(*row.plane.unbind(1)) * (2 * (aside / (size(flat) + ahead + 1e-20)).atan()))
        return sum(turns[1:], turns[0])


def _shortest(turns: Tensor) -> Tensor:
    """Rotation vectors of at most half a turn, so that a turn near that does not flip from side to side."""
    angle = size(turns)
    return torch.where(angle > math.pi, turns * (1 - math.tau / angle), turns)
