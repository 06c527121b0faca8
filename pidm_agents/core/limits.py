"""Limits on a policy's actions and on their change, and the action to hold when it cannot act."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from pidm_agents.data.dataset import Dataset, bounds, spread_out
from pidm_agents.data.spaces import categories
from pidm_agents.preprocess.buffers import BufferModule, derived

SAMPLE = 1000  # steps in which targets are looked for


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

    def fit(self, dataset: Dataset, readings: np.ndarray, columns: np.ndarray, periods: np.ndarray) -> None:
        """`readings` are the states' columns that may be poses, and `columns` the same in observations.

        `periods` has the period of each, or 0.
        """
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
        rows = spread_out(np.flatnonzero(dataset.acted & dataset.has_future), SAMPLE)
        if len(rows) > 2 and len(readings):
            now, after = (dataset.observations[i][:, readings].astype(float) for i in (rows, rows + 1))
            found = _poses(dataset.actions[rows].astype(float), now, after, periods)
            jumps = np.abs(np.diff(dataset.actions, axis=0))[dataset.acted[1:] & dataset.has_future[:-1]]
            wraps = (found >= 0) & (jumps.max(axis=0, initial=0) > periods[found] / 2)
            pose, period = np.where(found >= 0, columns[found], -1), periods[found] * wraps
        self.keep(pose=pose, period=period, rest=np.where(pose >= 0, opening[0], np.clip(0, *shown)))


def _poses(actions: np.ndarray, now: np.ndarray, after: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """For each action, the column that follows it from `now` to `after`, or -1."""

    def wrapped(gaps: np.ndarray) -> np.ndarray:
        return gaps - periods * np.round(gaps / np.where(periods > 0, periods, 1))

    moves, found, lags = wrapped(after - now), [], []
    for action in actions.T:
        gaps = wrapped(action[:, None] - now)
        lags.append(np.sqrt(np.square(gaps).mean(axis=0)))
        column = int(lags[-1].argmin())
        follows = lags[-1][column] < 0.5 * action.std()
        if not follows and np.dot(action - action.mean(), now[:, column]) > 0:
            # A slow servo lags far behind, but the gap explains its moves better than the action does.
            by_gap, by_action = (_likeness(cause, moves[:, column]) for cause in (gaps[:, column], action))
            follows = by_gap > max(by_action, 0.5)
        found.append(column if follows else -1)
    poses = np.array(found)
    # A joint that was never moved says nothing, but it has its place among those that were.
    shifts = (poses - np.arange(len(poses)))[known := poses >= 0]
    if len(shifts) > 1 and (shifts == np.median(shifts)).mean() > 0.5:
        for i, column in enumerate((np.arange(len(poses)) + int(np.median(shifts))).tolist()):
            if 0 <= column < now.shape[1] and lags[i][column] < 0.5 * actions.std(axis=0)[known].max():
                poses[i] = column
    return poses


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The cosine between two columns."""
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-30))
