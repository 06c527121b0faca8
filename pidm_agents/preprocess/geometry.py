"""What every agent gets of its points and angles: relative positions, and angles that do not jump."""

from dataclasses import replace
from itertools import combinations
from typing import cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from pidm_agents.base.buffers import BufferModule
from pidm_agents.data.dataset import Dataset, bounds
from pidm_agents.scene.hand import Hand
from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.rotations import axes, quaternions
from pidm_agents.scene.syntax import Angle, Point

MAX_PAIRED = 6  # with more points, each is related to the hands alone


class Geometry(BufferModule):
    """Appends columns to observation rows: the offsets between points, and each angle's cosine and sine.

    The first object with an orientation is a *frame*, in which a push has the same effect in any pose. The
    positions are then replaced by their offsets from it along its axes, and so is the place where it ends.
    That is only if the scene is `framed`, which a robot's is not: it matters where things are from its base.
    With `kinematics`, the first points are its hands, whose positions are appended too.
    """

    home: Tensor  # (axes,) where the frame usually ends
    # Where the hand's actions are rewritten as commands, which `Hand` explains; else empty:
    spread: Tensor  # (axes, action width) from a command to actions
    neutral: Tensor  # (action width,) the actions for a command of zero
    limits: Tensor  # (2, action width)
    absolute: Tensor

    def __init__(
        self,
        points: tuple[Point, ...],
        angles: tuple[Angle, ...],
        width: int,
        kinematics: Kinematics | None = None,
        framed: bool = True,
    ) -> None:
        super().__init__("home", "spread", "neutral", "limits", "absolute")
        self.points, self.width = points, width  # of an observation row
        self.kinematics, self.hands = kinematics, kinematics.hands if kinematics else 1
        self.angles = list(dict.fromkeys([*angles, *(point.angle for point in points if point.angle)]))
        self.frame = next((point for point in points[1:] if point.angle and framed), None)
        # The columns that the new ones stand for:
        self.replaced = [column for angle in self.angles for column in angle.columns if column < width]
        self.replaced += [column for point in points if self.frame for column in point.columns]

    def fit(self, dataset: Dataset, hand: Hand | None, action_space: spaces.Space) -> spaces.Space:
        """Returns the space of the rewritten actions. With a `hand`, targets become relative to it, and in a
        frame all its commands go along the frame's axes."""
        if self.frame:
            self.keep(
                home=np.median(dataset.observations[np.unique(dataset.last)][:, self.frame.columns], axis=0)
            )
        if hand is None or len(hand.actions) < len(hand.bias) or not (hand.absolute or self.frame):
            return action_space
        limits = np.stack(bounds(cast(spaces.Box, action_space)))
        free = np.where(hand.gains.any(axis=1), np.array([[-np.inf], [np.inf]], np.float32), limits)
        self.keep(spread=hand.spread, neutral=-hand.bias @ hand.spread, limits=limits)
        self.keep(absolute=np.array([float(hand.absolute)]))
        return spaces.Box(*free)

    def forward(self, rows: Tensor) -> Tensor:
        """(N, width) observation rows, with the new columns after them."""
        plain, rows = rows, rows if self.kinematics is None else self.kinematics.extend(rows)
        places = [rows[:, list(point.columns)] for point in self.points]
        if self.frame:
            origin = rows[:, list(self.frame.columns)]
            others = [place for place, point in zip(places, self.points, strict=True) if point != self.frame]
            offsets = torch.stack([place - origin for place in (*others, self.home)], dim=1)
            new = [(offsets @ self._axes(rows).transpose(1, 2)).flatten(1)]
        else:
            firsts = len(places) if len(places) <= MAX_PAIRED else self.hands
            new = [] if self.kinematics is None else places[: self.hands]
            new += [places[j] - places[i] for i, j in combinations(range(len(places)), 2) if i < firsts]
        for angle in self.angles:
            turned = axes(quaternions(angle, rows))
            new.append(turned[:, 0, :2] if angle.kind == "angle" else turned[:, :2].flatten(1))
        return torch.cat([plain, *new], dim=1)

    def extend(self, dataset: Dataset) -> Dataset:
        """`dataset` with the new columns, and with its actions rewritten."""
        rows, actions = (
            torch.from_numpy(a).to(self.home.device) for a in (dataset.observations, dataset.actions)
        )
        if self.spread.numel():
            columns = self.spread.abs().argmax(dim=1)
            commands = (actions - self.neutral)[:, columns] / self.spread.sum(dim=1) - self._hand(rows)
            actions = actions.index_copy(1, columns, (self._axes(rows) @ commands[:, :, None])[:, :, 0])
        return replace(dataset, observations=self(rows).numpy(force=True), actions=actions.numpy(force=True))

    def actions(self, rewritten: Tensor, rows: Tensor) -> Tensor:
        """The environment's actions for `rewritten` ones, at observation `rows`."""
        if not self.spread.numel():
            return rewritten
        picks = (self.spread != 0).float()
        commands = ((rewritten @ picks.T)[:, None] @ self._axes(rows))[:, 0] + self._hand(rows)
        return (rewritten * (1 - picks.sum(dim=0)) + commands @ self.spread + self.neutral).clamp(
            *self.limits
        )

    def restore(self, rows: Tensor) -> Tensor:
        """The observations of extended `rows`, where the `replaced` ones follow from the new ones.

        Orientations in space stay as they are.
        """
        plain, new = rows[:, : self.width].clone(), rows[:, self.width :]
        sizes = [2 if angle.kind == "angle" else 6 for angle in self.angles]
        offsets, *turns = new.split([new.shape[1] - sum(sizes), *sizes], dim=1)
        for angle, turn in zip(self.angles, turns, strict=True):
            if angle.kind == "angle":
                change = (
                    torch.atan2(turn[:, 1], turn[:, 0]) / (2 * np.pi)
                    - plain[:, angle.columns[0]] / angle.period
                )
                plain[:, angle.columns[0]] += (change - change.round()) * angle.period
        if self.frame:
            *others, home = (offsets.reshape(len(rows), len(self.points), -1) @ self._axes(plain)).unbind(1)
            plain[:, list(self.frame.columns)] = origin = self.home - home
            for point, offset in zip((p for p in self.points if p != self.frame), others, strict=True):
                plain[:, list(point.columns)] = origin + offset
        return plain

    def _hand(self, rows: Tensor) -> Tensor:
        """(N, axes) the hand's position where actions are absolute targets, and else zeros."""
        rows = rows if self.kinematics is None else self.kinematics.extend(rows[:, : self.width])
        return rows[:, list(self.points[0].columns)] * self.absolute

    def _axes(self, rows: Tensor) -> Tensor:
        """(N, axes, axes): the frame's, or the world's."""
        count = len(self.points[0].columns)
        if self.frame is None or self.frame.angle is None:
            return torch.eye(count, device=rows.device) + 0 * rows[:, :1, None]
        return axes(quaternions(self.frame.angle, rows))[:, :count, :count]
