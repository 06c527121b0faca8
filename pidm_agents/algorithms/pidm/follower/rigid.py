"""The warp for hands: each segment moves rigidly with its *anchor*, the object or the goal at its end.

A *move* is a change of position and then a turn, as `from_turns` has it. A hand's *frame* is the move of its
path, and then the slip of the object that it holds.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.follower.courses import lay_out
from pidm_agents.algorithms.pidm.follower.recordings import Recordings
from pidm_agents.algorithms.pidm.follower.reference import Courses, Reference, Row, Warped
from pidm_agents.algorithms.pidm.follower.segments import CHECK, SLIP, Plan
from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings
from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.data.spaces import row_width
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.scene.inverse_kinematics import joint_table, solver_step
from pidm_agents.scene.poses import Poses
from pidm_agents.scene.rotations import from_turns, shortest, size, to_turns


class Scene(NamedTuple):
    """The poses in an observation. One that is absent is as it was last seen, or else all zeros."""

    observation: Tensor
    poses: Tensor  # (N, points, 3, 4)
    velocities: Tensor  # (N, points, 3)
    frames: Tensor  # (N, hands, 9) of the last step
    fresh: Tensor  # (N, 1, 1) whether there was none
    unseen: Tensor  # (N, points, 1) above 0 for one that is absent, or has jumped


class RigidWarp(BufferModule):
    """A row's plan is the demonstrated poses and each hand's `Plan`. Its memory is the poses and frames."""

    speed: Tensor  # (9,) the most that each part of a frame changes in a step
    reach: Tensor  # (1,)
    delay: Tensor  # (1,) steps by which the objects' readings trail the hands'
    course: Tensor  # (rows,) the number of each row's course
    first: Tensor  # (courses, points, 3) the positions at its start
    warp_cost: Tensor  # (courses, points, points) from their offsets to vectors whose squares are that cost
    cost: Tensor  # (courses,) in the same units, of taking it at all
    picks: Tensor  # (6 or J, coordinates) from a hand's move, or from the robot's joints
    columns: Tensor  # (coordinates,) of an observation, where they are joints
    period: Tensor
    joints: Tensor  # a `joint_table`, if the actions drive those
    weights: Tensor  # of `solver_step`

    def __init__(self, pipeline: Pipeline[Any], tuning: FollowerSettings) -> None:
        super().__init__(*RigidWarp.__annotations__)
        self.tuning, self.count, self.hands = tuning, len(pipeline.points), pipeline.hands
        self.reader = Poses(pipeline.points, self.hands, row_width(pipeline.state_space), pipeline.kinematics)
        self.shapes, self.width = Plan.shapes(self.count), 12 * self.count + 9 * self.hands
        self.sizes = [math.prod(shape) for shape in self.shapes]

    def fit(self, recordings: Recordings) -> Courses:
        """Cut each demonstration into segments."""
        (courses, kept), tuning = lay_out(recordings, self.reader, self.tuning), self.tuning
        robot = self.reader.kinematics
        columns, speed = recordings.joints.columns, kept["speed"][:6]
        if recordings.models or robot is None:
            axes = columns - len(recordings.cues)
            picks = np.kron(np.eye(2), self.reader.basis.numpy(force=True))[:, axes]
            self.keep(picks=picks, **kept)
            return courses._replace(speeds=speed[axes], columns=self.reader.columns_of_hand()[axes])
        picks = np.equal.outer(robot.columns, columns).astype(float)
        joints = joint_table(robot, recordings.poses @ picks.T, speed, tuning.margin)
        speeds = np.maximum(joints[2] @ picks, abs(recordings.steps).max(axis=0)) + 1e-12
        weights = np.r_[[1 / kept["reach"][0]] * 3, [tuning.orientation] * 3, tuning.damping, tuning.posture]
        self.keep(
            picks=picks, joints=np.array([*joints[:2], picks @ speeds, joints[3]]), weights=weights, **kept
        )
        self.keep(columns=columns, period=recordings.joints.period)
        return courses._replace(speeds=speeds)

    @derived
    def masks(self) -> tuple[Tensor, Tensor, Tensor]:
        """(points, 1) of the hands; (9,) of a frame's move, and of the parts that go by a held object."""
        parts = torch.arange(9, device=self.speed.device)
        return torch.arange(self.count).to(parts)[:, None] < self.hands, parts < 6, parts > 4

    @derived
    def halves(self) -> tuple[Tensor, Tensor]:
        """The half turns that a heading may add, and which of them are odd."""
        halves = torch.arange(-2, 3).to(self.speed)
        return math.pi * halves, halves % 2

    def see(self, observation: Tensor, memory: Tensor, fresh: Tensor) -> Scene:
        """The scene, given the last one's `memory` unless an episode is `fresh`."""
        before, frames = memory.split_with_sizes([12 * self.count, 9 * self.hands], dim=1)
        poses, before, fresh = self.reader(observation), before.view(-1, self.count, 3, 4), fresh[:, :, None]
        now, then, is_hand = poses[..., 3], before[..., 3], self.masks[0]
        known, moves = size(then) > 1e-9, now - then
        share = (self.tuning.jump * self.speed[0] / size(moves)).clamp_max(1)
        share = torch.where(known & ~is_hand, share, 1) * ((size(now) > 1e-9) | is_hand)
        poses = before.lerp(poses, share[..., None])
        frames = frames.view(-1, self.hands, 9)
        return Scene(observation, poses, moves * share * known, frames, fresh, 1 - share)

    def distances(self, scene: Scene, reference: Reference) -> Tensor:
        """(N, rows): at an episode's start, the cost of warping each row's course to the scene."""
        positions = scene.poses[:, None, :, :, 3]
        offsets = (positions - self.first) * (size(positions) > 1e-9)
        costs = (self.warp_cost @ offsets).square().sum(dim=(2, 3))
        return ((costs + self.cost) / self.reach**2 * scene.fresh[:, 0] + 1e-3)[:, self.course]

    def forward(self, scene: Scene, row: Row, shifted: Tensor, pace: Tensor, retry: Tensor) -> Warped:
        """`shifted` is the last shift, and `pace` the last pace. On a `retry`, the frames start afresh."""
        (shown, plan), tuning, hands = self.read(row.plan), self.tuning, self.hands
        moves, relations = self._moves(scene, shown, plan)
        frames = scene.frames * (self.masks[1] | ~retry[:, :, None])
        if not self.joints.numel():  # a hand sets out from where it is, and an arm eases to its posture
            frames = frames + torch.nn.functional.pad(moves[:, :hands, :3], (0, 6)) * scene.fresh
        aims, rotation, swing, arrived, astray = self._aims(relations, frames, plan)

        # Each part of a frame goes its share of the way that is left, at a pace that no hand finds too fast.
        rates = torch.where(aims < frames, plan.rates[:, :, 0], plan.rates[:, :, 1])
        unseen = (plan.weights.abs() @ scene.unseen[:, None] > 0).unbind(2)  # it is taken to be in the hand
        left = (aims - frames) * (rates > 0) * ~(unseen[SLIP] & self.masks[2])
        rates = rates / (1.000001 - row.fraction[:, :, None] * rates * (1 - plan.settled))
        limit = 1 / (left * rates / self.speed).abs().amax(dim=(1, 2), keepdim=True).clamp_min(1)
        pace = torch.minimum(torch.maximum(pace[:, :, None].clamp_min(tuning.creep), plan.settled), limit)
        change = left * torch.where(retry[:, :, None], 1, (rates * pace).clamp_max(1))
        frames = frames + change
        offset, turn, slip = frames.split_with_sizes([3, 3, 3], dim=2)
        move = torch.cat([offset + slip + swing, turn], dim=2)
        deviation, shift, gap = self._solve(
            scene, row, shifted, shown[:, :hands], move, moves[:, :hands], rotation
        )

        gaps = size(gap.addcmul((left - change)[..., :6], plan.settled).view(-1, hands, 2, 3))[..., 0]
        creep = tuning.creep * (gaps[..., :1] < tuning.stall * self.reach)
        pace = (
            torch.maximum(2 - gaps / plan.tolerance, creep).flatten(1).amin(dim=1, keepdim=True).clamp_max(1)
        )
        lost = size(relations[6][..., 6:9] - plan.centre) * ~unseen[CHECK] > plan.slack
        blocked = (gap[..., 2:3].abs() > 2 * tuning.loose * self.reach) * plan.speed.sign()  # as on top of it
        alarm, hand = torch.maximum((lost * plan.alarm).add(blocked, alpha=0.25), arrived | astray).max(dim=1)
        goto = torch.where(arrived, plan.onward, plan.back)[..., 0].gather(1, hand)
        memory = torch.cat([scene.poses.flatten(1), frames.flatten(1)], dim=1)
        return Warped(deviation, shift, pace, limit[:, 0], alarm, goto, memory)

    def read(self, numbers: Tensor) -> tuple[Tensor, Plan]:
        """The (N, points, 3, 4) demonstrated poses, and the hands' plans, in a row's plan."""
        shown, plans = numbers.split_with_sizes([12 * self.count, self.hands * sum(self.sizes)], dim=1)
        parts = plans.view(-1, self.hands, sum(self.sizes)).split_with_sizes(self.sizes, dim=2)
        shaped = (
            part.view(-1, self.hands, *shape) for part, shape in zip(parts, self.shapes[:3], strict=False)
        )
        return shown.view(-1, self.count, 3, 4), Plan(*shaped, *parts[3:])

    def _moves(self, scene: Scene, shown: Tensor, plan: Plan) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The points' (N, points, 6) moves from their `shown` poses; and the plan's sums of those, of
        the positions and of the velocities, with the hands as they were when the objects were seen."""
        is_hand = self.masks[0]
        poses = torch.where(((size(scene.poses[..., 3]) > 1e-9) | is_hand)[..., None], scene.poses, shown)
        (rotations, positions), (before, places) = (
            it.split_with_sizes([3, 1], dim=3) for it in (poses, shown)
        )
        tilts, headings = to_turns(rotations @ before.transpose(2, 3)).split_with_sizes([2, 1], dim=2)
        turns = tilts * ((size(tilts).clamp(*self.tuning.tilts) == size(tilts)) | is_hand), headings
        offsets, late = (positions - places)[..., 0], scene.velocities * (self.delay * is_hand)
        summed = torch.cat([offsets - late, *turns, positions[..., 0] - late, scene.velocities], dim=2)
        return torch.cat([offsets, *turns], dim=2), (plan.weights @ summed[:, None]).unbind(2)

    def _aims(self, relations: tuple[Tensor, ...], frames: Tensor, plan: Plan) -> tuple[Tensor, ...]:
        """The frames that the anchors call for; each hand's rotation, and the swing of its path; and the ends
        of a push. Lever arms carry a turn over to a position."""
        (anchor, slip, facing, held, twist, way, _), heading = relations, frames[..., 5:6]
        rotations = from_turns(torch.stack([it[..., 3:6] for it in (facing, held, frames)], dim=2))
        grip, holding, swing = ((rotations @ plan.levers[..., None])[..., 0] - plan.levers).unbind(2)
        offset, aimed = anchor[..., :3] + grip, torch.atan2(way[..., 7:8], way[..., 6:7] + 1e-20)
        # Of the wanted heading and its half turns, take the nearest that the wrist has room for.
        options = (
            heading + shortest((facing + twist)[..., 5:6] + aimed - plan.direction - heading) + self.halves[0]
        )
        room = plan.room[..., :2] + (plan.room[..., 2:] * offset).sum(dim=2, keepdim=True)
        possible = options.clamp(*room.split_with_sizes([1, 1], dim=2))
        costs = (options - heading).abs().addcmul(self.halves[1], plan.half_turn)
        best = costs.add((options - possible).abs(), alpha=30).argmin(dim=2, keepdim=True)
        onward, *ends = self._push(plan, heading, way[..., 6:9], way[..., 9:])
        aims = [offset + onward, facing[..., 3:5], possible.gather(2, best), slip[..., :3] - holding]
        return torch.cat(aims, dim=2), rotations[:, :, 2], swing, *ends

    def _push(
        self, plan: Plan, heading: Tensor, way: Tensor, change: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """How far ahead of its place a hand aims to push at its speed; whether the object has arrived; and
        whether it has gone astray. `way` is from the object to its goal, with its last `change`."""
        if not (torch.jit.is_tracing() or plan.speed.any()):
            return plan.speed, plan.speed > 0, plan.speed > 0
        tuning, angle, pushes = self.tuning, heading + plan.direction, plan.speed > 0
        ahead = torch.cat([angle.cos(), angle.sin(), 0 * angle], dim=2)
        way = way.add(change, alpha=tuning.coasting)
        going = torch.where(size(change) > plan.speed / 3, -change / size(change), ahead)
        useful, distance = (way * going).sum(dim=2, keepdim=True), size(way[..., :2])
        step = torch.minimum(plan.speed, (tuning.slowing * useful).clamp_min(0) + plan.speed / 4)
        arrived = distance < plan.near + (useful < 0) * tuning.lost * self.reach
        return ahead * step / tuning.behind, arrived & pushes, (useful < tuning.astray * distance) & pushes

    def _solve(
        self, scene: Scene, row: Row, shifted: Tensor, shown: Tensor, move: Tensor, made: Tensor, turn: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The coordinates' deviation and shift, and what is left of the hands' `move` that they can make."""
        if (robot := self.reader.kinematics) is None or not self.joints.numel():
            left = (
                torch.cat([(move - made)[..., :5], shortest(move - made)[..., 5:]], dim=2)[:, 0] @ self.picks
            )
            return move[:, 0] @ self.picks - left, move[:, 0] @ self.picks, (left @ self.picks.T)[:, None]
        wanted = torch.cat([turn @ shown[..., :3], shown[..., 3:] + move[..., :3, None]], dim=3)
        angles, shift = row.pose @ self.picks.T, shifted @ self.picks.T
        shift, jacobian = solver_step(
            robot, self.joints, self.weights, angles, shift, self.reader.basis.T @ wanted
        )
        whole = row.deviation(scene.observation, self.columns, self.period)
        deviation = whole @ self.picks.T
        askew = (jacobian[:, :, 3:] * (shift - deviation)[:, None, None]).sum(dim=3)
        return whole, shift @ self.picks, torch.cat([(move - made)[..., :3], askew], dim=2)
