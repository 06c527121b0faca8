"""Limits on a policy's actions and on their change, and the action to hold when it cannot act."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from pidm_agents.data.dataset import Dataset, bounds
from pidm_agents.data.spaces import categories
from pidm_agents.geometry.joints import Joints
from pidm_agents.preprocess.buffers import BufferModule, derived


class Limits(BufferModule):
    """Applies the settings ``max_change`` and ``action_range``. Each buffer has a number an action column.

    A *target* is an action that some column of the observation, its *pose*, follows, as a servo does.
    """

    shown: Tensor  # (2, width) the lowest and highest that were demonstrated
    begun: Tensor  # (2, width) the same at an episode's first step
    rest: Tensor  # what to do with no action to hold and no pose
    pose: Tensor  # a column of observation rows, or -1
    period: Tensor  # at which a target wraps, or 0
    ids: Tensor  # of discrete actions, the mask of those that were demonstrated

    def __init__(self, space: spaces.Space, max_change: float | Sequence[float] | None, shown: bool) -> None:
        super().__init__("shown", "begun", "rest", "pose", "period", "ids")
        self.space, self.discrete = space, not isinstance(space, spaces.Box)
        self.narrows, self.slows = shown, max_change is not None
        first, sizes = categories(space)
        if self.slows and self.discrete:
            raise ValueError(f"max_change needs Box actions, and these are {space}; use action_masks instead")
        if np.size(cast(float, max_change)) not in (1, len(first)):
            raise ValueError(f"max_change must be one number or {len(first)}, one a column, not {max_change}")
        self.change = np.array(max_change or np.inf if np.ndim(cast(float, max_change)) == 0 else max_change)
        self.whole = np.issubdtype(space.dtype, np.integer)
        if self.whole and (self.change < 1).any():
            raise ValueError(f"these actions are whole numbers, so max_change={max_change} would freeze them")
        self.ends = np.stack([first, first + sizes - 1] if self.discrete else bounds(cast(spaces.Box, space)))
        ends = self.ends.astype(float)
        self.keep(shown=ends, begun=ends, rest=np.clip(0, *ends))
        self.keep(pose=np.full(len(first), -1), period=np.zeros(len(first)))

    def forward(self, actions: Tensor, observation: Tensor, last: Tensor, known: Tensor) -> Tensor:
        """Continuous `actions` within the limits. `known` marks the `last` ones that there were."""
        if self.narrows:
            actions = actions.clamp(self.shown[0], self.shown[1])
        if not self.slows:
            return actions
        start = self.resting(observation, actions.clamp(self.begun[0], self.begun[1]))
        start = torch.where(known, last, start.round() if self.whole else start)
        limited = self._around(actions, start).clamp(start - self._change, start + self._change)
        return self._around(limited, self.shown.mean(dim=0)).clamp(self._ends[0], self._ends[1])

    def resting(self, observation: Tensor, otherwise: Tensor) -> Tensor:
        """Targets at their pose, where that is finite."""
        pose = observation.index_select(1, self.pose.clamp_min(0))
        return torch.where((self.pose >= 0) & (pose.abs() < torch.inf), pose, otherwise)

    def hold(self, observation: Tensor, last: Tensor, known: Tensor) -> Tensor:
        """The `last` actions or, where there were none, those that should move nothing."""
        resting = self.resting(observation, self.rest).clamp(self._ends[0], self._ends[1])
        return torch.where(known, last, resting)

    def _around(self, actions: Tensor, centre: Tensor) -> Tensor:
        """Targets that wrap, within half a period of `centre`."""
        if not self._wraps:
            return actions
        return actions - self.period * ((actions - centre) / (self.period + (self.period == 0))).round()

    @derived
    def _wraps(self) -> bool:
        return bool(self.period.any())

    @derived
    def _change(self) -> Tensor:
        return torch.as_tensor(np.floor(self.change) if self.whole else self.change).to(self.rest)

    @derived
    def _ends(self) -> Tensor:
        return torch.as_tensor(self.ends).to(self.rest)

    def fit(self, dataset: Dataset, joints: Joints, columns: np.ndarray) -> None:
        """`columns` says where each of the `joints` is in an observation."""
        actions = dataset.actions[dataset.acted].clip(*self.ends).astype(float)
        opening = actions[(dataset.first == np.arange(len(dataset)))[dataset.acted]]
        shown = np.stack([actions.min(axis=0), actions.max(axis=0)])
        self.keep(shown=shown, begun=np.stack([opening.min(axis=0), opening.max(axis=0)]))
        if self.discrete:
            ids = [np.arange(low, high + 1) for low, high in self.ends.T]
            seen = [np.isin(own, column) for own, column in zip(ids, actions.T, strict=True)]
            self.keep(ids=np.concatenate(seen), rest=opening[0])
            return
        pose, period = np.full(len(self.pose), -1), np.zeros(len(self.pose))
        jumps = np.abs(np.diff(dataset.actions, axis=0))[dataset.acted[1:] & dataset.has_future[:-1]]
        wraps = jumps.max(axis=0, initial=0)[joints.actions] > joints.period / 2
        own = joints.is_target & (joints.gain == 1) & (joints.bias == 0)
        pose[joints.actions[own]], period[joints.actions[own]] = columns[own], (joints.period * wraps)[own]
        self.keep(pose=pose, period=period, rest=np.where(pose >= 0, opening[0], np.clip(0, *shown)))
