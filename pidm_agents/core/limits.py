"""Limits on a policy's actions and on their change, and the action to hold when it cannot act."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.data.dataset import Dataset, bounds
from pidm_agents.data.spaces import categories
from pidm_agents.scene.joints import Joints, turns

SPEED_FACTOR = 2  # by default, a target moves at most this many times as fast as it ever did
BEYOND = 0.5  # of its demonstrated range: how far outside it an unbounded joint may be sent
IDLE_SPEED = 0.5  # a joint that hardly moved counts as having had this share of the median joint's top speed


class Limits(BufferModule):
    """Keeps actions safe. Each buffer has a number for each action column.

    A *target* is an action that a column of the observation, its *pose*, follows, as a servo does. It starts
    at its pose and changes by at most ``max_change``, or else `default_change`, even outside the space.
    """

    shown: Tensor  # (2, width) the lowest and highest that were demonstrated
    begun: Tensor  # (2, width) the same at an episode's first step
    rest: Tensor  # what to do with no action to hold and no pose
    pose: Tensor  # a column of observation rows, or -1
    pose_units: (
        Tensor  # (3, width) the scale and offset from a pose to its target, and the pose's period or 0
    )
    period: Tensor  # at which a target wraps, or 0
    default_change: Tensor  # infinite for an action that is no target
    lead: Tensor  # how far a target ran ahead of its pose
    allowed: Tensor  # (2, width) what a policy may ask for by default
    ids: Tensor  # of discrete actions, the mask of those that were demonstrated

    def __init__(self, space: spaces.Space, max_change: float | Sequence[float] | None, shown: bool) -> None:
        super().__init__(
            "shown",
            "begun",
            "rest",
            "pose",
            "pose_units",
            "period",
            "default_change",
            "lead",
            "allowed",
            "ids",
        )
        self.space, self.discrete = space, not isinstance(space, spaces.Box)
        self.narrows, self.max_change = shown, None if max_change is None else np.array(max_change, float)
        self.whole = np.issubdtype(space.dtype, np.integer)
        first, sizes = categories(space)
        if self.max_change is not None:
            self._check_max_change(self.max_change, len(first))
        self.ends = np.stack([first, first + sizes - 1] if self.discrete else bounds(cast(spaces.Box, space)))
        ends = self.ends.astype(float)
        self.keep(shown=ends, begun=ends, rest=np.clip(0, *ends), allowed=ends)
        self._keep_no_targets()

    def _check_max_change(self, change: np.ndarray, width: int) -> None:
        if self.discrete:
            raise ValueError(
                f"max_change needs Box actions, and these are {self.space}; use action_masks instead"
            )
        if change.size not in (1, width):
            raise ValueError(f"max_change must be one number or {width}, one a column, not {change.tolist()}")
        if self.whole and (change < 1).any():
            raise ValueError(
                f"these actions are whole numbers, so max_change={change.tolist()} would freeze them"
            )

    def _keep_no_targets(self) -> None:
        zeros = np.zeros(self.ends.shape[1])
        self.keep(pose=np.full(len(zeros), -1), pose_units=np.array([zeros + 1, zeros, zeros]))
        self.keep(period=zeros, lead=zeros, default_change=zeros + np.inf)

    @derived
    def slows(self) -> bool:
        """Whether it limits the change of any action, and so needs the last ones."""
        return bool(self._change.isfinite().any())

    @derived
    def last_pose(self) -> int:
        """The last column that it reads, or -1."""
        return int(self.pose.max())

    @derived
    def acts(self) -> bool:
        """Whether it may change any action."""
        ends = torch.as_tensor(self.ends).to(self.rest)
        tighter = (self.allowed[0] > ends[0]) | (self.allowed[1] < ends[1])
        return self.slows or self.narrows or (not self.discrete and bool(tighter.any()))

    def forward(
        self, actions: Tensor, observation: Tensor, last: Tensor, known: Tensor, memoryless: bool
    ) -> Tensor:
        """Continuous `actions` within the limits. `known` marks the `last` ones that there were.

        A `memoryless` policy may be asked about any moment of the task, so by default its first target may
        be as far from the pose as the demonstrated ones were.
        """
        if not self.acts:
            return actions
        actions = actions.clamp(*self._allowed)
        if not self.slows:
            return actions
        start, change = last, self._change
        if torch.jit.is_tracing() or not known.all():
            first = self._at_pose(observation, actions, actions.clamp(self.begun[0], self.begun[1]))
            start = torch.where(known, last, first.round() if self.whole else first)
            if memoryless and self.max_change is None:
                change = torch.where(known, change, torch.maximum(change, self.lead))
        if self._wraps:
            actions = _within_half_period(actions, start, self.period)
        actions = actions.clamp(start - change, start + change)
        if self._wraps:
            actions = _within_half_period(actions, self._middle, self.period)
        return actions.clamp(*self._bounds)

    def hold(self, observation: Tensor, last: Tensor, known: Tensor) -> Tensor:
        """The `last` actions or, where there were none, those that should move nothing."""
        resting = self._at_pose(observation, self.rest, self.rest).clamp(*self._bounds)
        return torch.where(known, last, resting)

    def _at_pose(self, observation: Tensor, near: Tensor, otherwise: Tensor) -> Tensor:
        """The targets that ask for the present pose, where it is finite, on the turn that `near` is on."""
        scale, offset, period = self.pose_units.unbind()
        pose = observation.index_select(1, self.pose.clamp_min(0))
        at_pose = _within_half_period(pose * scale + offset, near, period)
        return torch.where((self.pose >= 0) & (pose.abs() < torch.inf), at_pose, otherwise)

    @derived
    def _wraps(self) -> bool:
        return bool(self.period.any())

    @derived
    def _middle(self) -> Tensor:
        """Of the turn on which a target that wraps is given: from 0 to its period, or else around 0."""
        low, high = self.shown.unbind()
        usual = torch.where(low >= 0, self.period / 2, 0)
        return torch.where(
            torch.maximum(high - usual, usual - low) <= 0.501 * self.period, usual, (low + high) / 2
        )

    @derived
    def _change(self) -> Tensor:
        if self.max_change is None:
            return self.default_change.ceil() if self.whole else self.default_change
        return torch.as_tensor(np.floor(self.max_change) if self.whole else self.max_change).to(self.rest)

    @derived
    def _allowed(self) -> tuple[Tensor, ...]:
        """The lowest and highest that a policy may ask for."""
        return (
            self.shown if self.narrows else self.allowed.clamp(*torch.as_tensor(self.ends).to(self.rest))
        ).unbind()

    @derived
    def _bounds(self) -> tuple[Tensor, ...]:
        """The lowest and highest that are sent. A target may be on its way from a pose outside the space."""
        kind = np.iinfo(cast(type, self.space.dtype)) if self.whole else None
        widest = [[kind.min], [kind.max]] if kind else [[-np.inf], [np.inf]]
        is_target = self.pose >= 0
        # A lone target in other units than its pose may be a chance pairing, so it keeps to the space.
        certain = is_target & ((self.pose_units[0] == 1) | (is_target.sum() > 1))
        ends = np.where(certain.numpy(force=True), np.array(widest, float), self.ends)
        return torch.as_tensor(ends).to(self.rest).unbind()

    def fit(self, dataset: Dataset, targets: Joints, columns: np.ndarray, growing: bool) -> None:
        """`columns` says where the pose of each of the `targets` is in an observation.

        If the data is `growing`, an action that has been constant so far may yet be needed.
        """
        recorded = dataset.actions[dataset.acted].astype(float)
        actions = recorded.clip(*self.ends)
        opening = actions[(dataset.first == np.arange(len(dataset)))[dataset.acted]]
        shown = np.stack([actions.min(axis=0), actions.max(axis=0)])
        self.keep(shown=shown, begun=np.stack([opening.min(axis=0), opening.max(axis=0)]))
        if self.discrete:
            ids = [np.arange(low, high + 1) for low, high in self.ends.T]
            seen = [np.isin(own, column) for own, column in zip(ids, actions.T, strict=True)]
            self.keep(ids=np.concatenate(seen), rest=opening[0])
            return
        self._keep_no_targets()
        if len(targets):
            self._fit_targets(dataset, targets, columns)
        is_target = self.pose.numpy(force=True) >= 0
        self.keep(rest=np.where(is_target, opening[0], np.clip(0, *shown)))
        allowed, spans = self.ends.astype(float), shown[1] - shown[0]
        if (joints := targets.actions[~targets.in_hand & (targets.period == 0)]).size:
            # A joint that the space leaves unbounded would follow a drifting network anywhere.
            margin = BEYOND * np.maximum(spans[joints], np.median(spans[joints]))
            near = shown[:, joints] + [-margin, margin]
            allowed[:, joints] = np.where(np.isfinite(allowed[:, joints]), allowed[:, joints], near)
        self.keep(allowed=np.where((np.ptp(recorded, axis=0) == 0) & (not growing), shown, allowed))

    def free(self, actions: np.ndarray, radians: np.ndarray | None = None) -> None:
        """Let these `actions` use the whole space, and turn as fast as the fastest of them.

        `radians` is how far a unit of each turns its joint: 0 for a prismatic one, which keeps its speed.
        """
        allowed, change = (it.numpy(force=True).copy() for it in (self.allowed, self.default_change))
        allowed[:, actions] = self.ends[:, actions]
        radians = np.ones(len(actions)) if radians is None else radians
        if (turning := (radians > 0) & np.isfinite(change[actions])).any():
            change[actions[turning]] = (change[actions] * radians)[turning].max() / radians[turning]
        self.keep(allowed=allowed, default_change=change)

    def confine(self, actions: np.ndarray, ends: np.ndarray) -> None:
        """Keep these `actions` within their (2, count) `ends`, or else to what was demonstrated."""
        allowed, shown = self.allowed.numpy(force=True).copy(), self.shown.numpy(force=True)[:, actions]
        widest = np.minimum(ends[0], shown[0]), np.maximum(ends[1], shown[1])
        allowed[:, actions] = allowed[:, actions].clip(*widest)
        self.keep(allowed=allowed)

    def _fit_targets(self, dataset: Dataset, targets: Joints, columns: np.ndarray) -> None:
        own, unit = targets.actions, np.abs(targets.gain)
        follows = dataset.acted[1:] & dataset.has_future[:-1]
        steps = np.diff(dataset.actions[:, own].astype(float), axis=0)[follows] * unit  # in the poses' units
        wraps = np.abs(steps).max(axis=0, initial=0) > targets.period / 2
        poses = dataset.observations[:, targets.columns].astype(float)
        moves = np.vstack([steps, np.diff(poses, axis=0)[follows]])  # a joint moves on after a held target
        fastest = np.abs(moves - turns(moves, targets.period)).max(axis=0, initial=0)
        fastest[targets.in_hand] = fastest[targets.in_hand].max(initial=0)  # a hand may go any way as fast
        if (moved := np.sort(fastest[fastest > 0])).size:
            fastest = np.maximum(fastest, IDLE_SPEED * moved[(len(moved) - 1) // 2])
        leads = (dataset.actions[:, own] * targets.gain + targets.bias - poses)[dataset.acted]
        lead = np.zeros(len(self.pose))
        lead[own] = np.quantile(np.abs(leads - turns(leads, targets.period)), 0.99, axis=0) / unit
        self.keep(lead=np.ceil(lead) if self.whole else lead)
        pose, units, period, change = (
            it.numpy(force=True).copy()
            for it in (self.pose, self.pose_units, self.period, self.default_change)
        )
        pose[own], period[own], change[own] = (
            columns,
            wraps * targets.period / unit,
            SPEED_FACTOR * fastest / unit,
        )
        units[:, own] = 1 / targets.gain, -targets.bias / targets.gain, targets.period / unit
        self.keep(pose=pose, pose_units=units, period=period, default_change=change)


def _within_half_period(values: Tensor, centre: Tensor, period: Tensor) -> Tensor:
    """`values`, moved by whole periods to lie nearest to `centre`. A period of 0 moves nothing."""
    return values - period * ((values - centre) / (period + (period == 0)) + 0.5).floor()
