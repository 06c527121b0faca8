"""The design's policy: its predictor, its steering and its inverse model, and how they are fitted."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.relative.course import Planner
from pidm_agents.algorithms.pidm.relative.goals import find_goals
from pidm_agents.algorithms.pidm.relative.inverse import LinearInverseModel
from pidm_agents.algorithms.pidm.relative.predictor import Moved, RelativePredictor
from pidm_agents.algorithms.pidm.relative.wrist import Wrist
from pidm_agents.core.policy import FeaturePolicy, Inputs, State
from pidm_agents.data.dataset import Dataset, bounds
from pidm_agents.data.spaces import row_width
from pidm_agents.preprocess.buffers import derived
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.scene.contacts import Contacts, reach_of, with_every_carry
from pidm_agents.scene.hand import Hand

SLOWEST = 0.2  # rows a step: something may keep the hand from ever closing a gap
MAX_EPISODES = 200  # that are kept
GAIN, GAIN_PER_INERTIA = (
    0.6,
    0.45,
)  # the share of the gap to close a step; less by this times the hand's inertia


class RelativePolicy(FeaturePolicy):
    """Its state is ``progress``, (N, 2): the row of a course, or -1 before one is chosen, and the pace; and
    ``memory``, (N, 5 + points, 3): the predictor's frame, the IDM's memory, and the points as last seen."""

    selection: Tensor  # (observation width, 3 * points)
    limits: Tensor  # (2, action width)

    def __init__(self, pipeline: Pipeline[Any], gain: float) -> None:
        super().__init__(pipeline.features, pipeline.actions)
        self.points = points = pipeline.points
        self.gain, width = gain, row_width(pipeline.state_space)
        self.predictor, self.inverse = RelativePredictor(points), LinearInverseModel()
        self.wrist = Wrist(angle) if (angle := points[0].angle) and angle.kind == "angle" else None
        selection = torch.zeros(width, len(points), 3)
        for i, point in enumerate(points):
            selection[list(point.columns), i, list(range(len(point.columns)))] = 1
        self.register_buffer("selection", selection.flatten(1))
        self.register_buffer("limits", torch.from_numpy(np.stack(bounds(cast(Any, pipeline.action_space)))))

    def initial_state(self, batch: int) -> State:
        progress = self.limits.new_full((batch, 2), -1, dtype=torch.float64)
        return {"progress": progress, "memory": self.limits.new_zeros(batch, 5 + len(self.points), 3)}

    def step(self, observation: Tensor, state: State) -> tuple[Tensor, State]:
        observation = observation if self.images is None else self.images(observation)
        points, progress, memory = self._see(observation, state)
        frame, remembered, before = memory.split_with_sizes([3, 2, len(self.points)], dim=1)
        place, pace = progress.split_with_sizes([1, 1], dim=1)
        rows, hand = place.long().view(-1), points[:, 0]
        row = self.predictor.row(rows)
        moved, frame = self.predictor.move(observation, points, before, rows, row, frame, pace.float())
        extra, pace = self.steer(moved, row.tolerance)
        if self.wrist is not None:
            twist, error = self.wrist(observation, rows, frame[:, 2, 2:])
            pace = torch.minimum(pace, (2 - error).clamp_min(SLOWEST))
        usual = row.command * pace, row.velocity * pace
        actions, remembered = self.inverse.act(hand, hand - before[:, 0], rows, usual, extra, remembered)
        back, last = self.predictor.links.index_select(0, rows).double().split_with_sizes([1, 1], dim=1)
        pace = pace.double()
        place = torch.minimum(place + (pace if moved.hurry is None else pace * moved.hurry.double()), last)
        progress = torch.cat([torch.where(moved.lost, back, place), pace], dim=1)
        state = {"progress": progress, "memory": torch.cat([frame, remembered, points], dim=1)}
        return (actions if self.wrist is None else actions + twist).clamp(*self.limits), state

    def sample(self, observation: Tensor, state: State, rng: np.random.Generator) -> tuple[Tensor, State]:
        return self.step(observation, state)

    def future(self, inputs: Inputs, state: State, width: int) -> Tensor:
        """Observation rows with the hand where the IDM expects it after an episode's first step."""
        hand, rows = list(self.points[0].columns), inputs.rows[:, :width].clone()
        rows[:, hand] = self.step(cast(Tensor, inputs.observation), state)[1]["memory"][:, 3, : len(hand)]
        return rows

    def between(self, now: Inputs, later: Inputs) -> Tensor:
        """The actions that move the hand from rest as far as it is in `later`. The others start a course."""
        here, there = (it.rows[:, : len(self.selection)] for it in (now, later))
        points, progress, _ = self._see(here, self.initial_state(len(here)))
        command = ((there - here) @ self.selection)[:, :3] / self.inverse.model[1]
        return self.inverse.command_to_action(points[:, 0], command, progress[:, 0].long()).clamp(
            *self.limits
        )

    def steer(self, moved: Moved, tolerance: Tensor) -> tuple[Tensor, Tensor]:
        """The velocity to request beyond the demonstrator's, and the pace, which waits for a lagging hand."""
        pace = 2 - torch.linalg.vector_norm(moved.gap, dim=1, keepdim=True) / tolerance
        share = self.gain * (GAIN - GAIN_PER_INERTIA * self.inverse.model[0])
        return moved.shift.add(moved.gap, alpha=share), pace.clamp(SLOWEST, 1)

    def _see(self, observation: Tensor, state: State) -> tuple[Tensor, Tensor, Tensor]:
        """The (N, points, 3) positions, where an absent one is as last seen, and the state to go on from."""
        points = (observation @ self.selection).view(-1, len(self.points), 3)
        progress, memory = state["progress"], state["memory"]
        if not (torch.jit.is_tracing() or progress.min() < 0):
            seen = points.any(dim=2, keepdim=True) | self.is_hand
            return torch.where(seen, points, memory[:, 5:]), progress, memory
        seen, fresh = (points != 0).any(dim=2, keepdim=True) | self.is_hand, progress[:, :1] < 0
        course = self.predictor.choose(points, seen)
        first = self.predictor.first_points[course]
        points = torch.where(seen, points, torch.where(fresh[:, None], first, memory[:, 5:]))
        hand, zero = points[:, :1], 0 * points[:, :1]
        begun = torch.cat([hand - first[:, :1], zero, zero, hand, zero, points], dim=1)
        start = torch.cat([self.predictor.starts[course][:, None].double(), -progress[:, 1:]], dim=1)
        return points, torch.where(fresh, start, progress), torch.where(fresh[:, None], begun, memory)

    @derived
    def is_hand(self) -> Tensor:
        """(points, 1). The hand is never absent."""
        return torch.arange(len(self.points), device=self.limits.device)[:, None] == 0

    def fit(self, dataset: Dataset, hand: Hand) -> None:
        """Lay out the courses of the episodes that have actions. `dataset` is in the spaces' own terms."""
        firsts = np.unique(dataset.first[dataset.acted & dataset.has_future])[:MAX_EPISODES]
        episodes = [np.arange(first, dataset.last[first] + 1) for first in firsts]
        selection, (low, high) = self.selection.double().numpy(force=True), self.limits.numpy(force=True)
        paths = [(dataset.observations[rows] @ selection).reshape(len(rows), -1, 3) for rows in episodes]
        reach = reach_of([path[:, 0] for path in paths])
        whole = with_every_carry([Contacts(path, reach) for path in paths])
        episodes, paths = [episodes[i] for i in whole], [paths[i] for i in whole]
        skipped = [Contacts(path, reach).last_attempt() for path in paths]
        episodes, axes = [rows[skip:] for rows, skip in zip(episodes, skipped, strict=True)], len(hand.bias)
        demos = [Contacts(path[skip:], reach) for path, skip in zip(paths, skipped, strict=True)]
        actions = dataset.actions[np.arange(len(dataset)) - ~dataset.acted]  # a final row keeps the last
        sizes = np.where(np.isfinite(high - low), (high - low) / 2, np.ptp(actions, axis=0))
        others = np.delete(actions / (sizes + 1e-30), hand.actions, axis=1)
        courses, taken, usual = [], [], np.median([len(rows) for rows in episodes])
        for rows, demo, goals in zip(episodes, demos, find_goals(demos), strict=True):
            commands = np.pad(hand.commands(actions[rows], demo.hand[:, :axes]), ((0, 0), (0, 3 - axes)))
            for course in Planner(demo, goals, commands, others[rows], [*self.predictor.oriented]).courses():
                course.cost += (0.3 * reach * max(len(rows) / usual - 1, 0)) ** 2  # a slow one has fumbled
                courses.append(course)
                taken.append(rows[course.steps])
        rows = np.concatenate(taken)
        self.predictor.fit(courses, torch.from_numpy(dataset.observations[rows]))
        commands, velocities = (
            np.vstack([getattr(c.rows, name) for c in courses]) for name in ("command", "velocity")
        )
        self.inverse.fit(hand, actions[rows], commands, velocities, np.maximum(high, -low))
        if self.wrist is not None:
            self.wrist.fit(dataset, hand, rows)
