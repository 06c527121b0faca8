"""The design's policy: it waits for joints that lag, and eases onto a course so that nothing jolts."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.servo.inverse import ServoInverseModel
from pidm_agents.algorithms.pidm.servo.predictor import CoursePredictor, Row
from pidm_agents.algorithms.pidm.servo.recordings import Recordings
from pidm_agents.core.policy import FeaturePolicy, Inputs, State
from pidm_agents.data.dataset import bounds
from pidm_agents.preprocess.buffers import derived
from pidm_agents.preprocess.pipeline import Pipeline

EASY, STALL = 0.08, 0.3  # gaps, as shares of the joints' range: the course slows from one, and stops at two
PATIENCE = 20  # steps for which it waits on a gap that does not close, before it looks for its place anew
EASING = 50  # an offset takes some three times this part of an episode to fade


class ServoPolicy(FeaturePolicy):
    """Its state is ``progress``, (N, 4): the place, or -1 before one is chosen, the pace, the last gap, and
    the steps that it has waited; and ``memory``: the three stages of the filter through which the offset
    from the course fades, the pose last aimed for, and the scene as it began and as it is followed."""

    columns: Tensor  # (joints,) of the observation
    ranges: Tensor  # (joints,) a gap counts up to this, so that no idle joint stops all the others
    limits: Tensor  # (2, action width)
    fading: Tensor  # (1,) the share of the offset that each stage of its filter loses in a step

    def __init__(self, pipeline: Pipeline[Any], gain: float) -> None:
        super().__init__(pipeline.features, pipeline.actions)
        self.predictor, self.inverse, self.gain = CoursePredictor(), ServoInverseModel(), gain
        for name in ("columns", "ranges", "fading"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("limits", torch.from_numpy(np.stack(bounds(cast(Any, pipeline.action_space)))))

    def fit(self, recordings: Recordings) -> None:
        """Lay out the courses."""
        self.predictor.fit(recordings)
        self.inverse.fit(recordings)
        steps = np.clip(np.median([len(rows) for rows in recordings.whole]) / EASING, 3, 15)
        self.keep(columns=recordings.joints.columns, ranges=recordings.ranges)
        self.keep(fading=np.array([min(self.gain / steps, 1)]))

    @derived
    def widths(self) -> list[int]:
        """Of the parts of ``memory``."""
        return [len(self.columns)] * 4 + [self.predictor.widths[3]] * 2

    def initial_state(self, batch: int) -> State:
        progress = self.limits.new_full((batch, 4), -1, dtype=torch.float64)
        return {"progress": progress, "memory": self.limits.new_zeros(batch, sum(self.widths))}

    def step(self, observation: Tensor, state: State) -> tuple[Tensor, State]:
        observation = observation if self.images is None else self.images(observation)
        predictor, pose = self.predictor, observation[:, self.columns]
        place, pace, before, waited = state["progress"].unbind(1)
        *offsets, aimed, began, followed = state["memory"].split_with_sizes(self.widths, dim=1)
        fresh, place = place < 0, place.clamp_min(0)
        scene, first = predictor.scene.read(observation, began)
        began = torch.where(fresh[:, None], first, began)
        scene = torch.where(fresh[:, None], scene + first, scene)
        followed = torch.where(fresh[:, None], scene, torch.lerp(followed, scene, self.fading))

        row, shift = self._course(place, followed)
        lost, flag_mismatches = (
            fresh | (waited > PATIENCE),
            predictor.flag_mismatches(observation, place.long()),
        )
        over = predictor.ends[place.long()]
        if torch.jit.is_tracing() or (lost | over | (flag_mismatches > 0)).any():
            best = predictor.search(observation, pose, scene, row.stage * ~fresh[:, None], fresh)
            moves = lost | over | (predictor.flag_mismatches(observation, best) < flag_mismatches)
            place, waited = torch.where(moves, best.double(), place), waited * ~moves
            # The new course begins where the old one aimed or, if the joints are not there, where they are.
            left = torch.where(lost[:, None], pose, row.pose + row.lead + shift + offsets[2])
            row, shift = self._course(place, followed)
            offset = predictor.shortest(left - row.pose - row.lead * ~lost[:, None] - shift)
            offsets = [torch.where(moves[:, None], offset, stage) for stage in offsets]
            aimed = torch.where(moves[:, None], shift + offset, aimed)

        gap = predictor.shortest(row.pose + shift - pose)
        pace, before, waited = self._pace(gap, row.lead, pace, before, waited)
        offsets = [offsets[0] * (1 - self.fading), *map(torch.lerp, offsets[1:], offsets, [self.fading] * 2)]
        shift = shift + offsets[2]
        last = predictor.last[place.long()].double()
        played = (pace * (place < last)).float()[:, None]
        actions = self.inverse(row.action, played, shift, shift - aimed, gap + offsets[2])
        progress = torch.stack([torch.minimum(place + pace, last), pace, before, waited], dim=1)
        memory = torch.cat([*offsets, shift, began, followed], dim=1)
        actions = actions.round() if self.actions.whole else actions
        return actions.clamp(*self.limits), {"progress": progress, "memory": memory}

    def _course(self, place: Tensor, scene: Tensor) -> tuple[Row, Tensor]:
        """The course at `place`, and how far the `scene` moves it."""
        row = self.predictor.row(place)
        if not self.widths[-1]:
            return row, 0 * row.pose
        return row, self.predictor.scene.shift(row.stage, scene - row.scene)

    def _pace(
        self, gap: Tensor, lead: Tensor, pace: Tensor, before: Tensor, waited: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next pace, gap and wait. A joint anywhere between its recorded pose and its target is on time,
        as the recorded one may have sagged, or have been stopped by what it gripped."""
        off = gap + torch.minimum(torch.maximum(-gap, lead.clamp_max(0)), lead.clamp_min(0))
        off = torch.minimum(off.abs(), self.ranges)
        size = torch.linalg.vector_norm(off * self.predictor.scale, dim=1).double()
        wanted = ((STALL - size) / (STALL - EASY)).clamp(0, 1).square()
        stuck = (wanted < 0.1) & (size > 0.99 * before)
        pace = torch.where(before < 0, wanted, (pace + wanted) / 2)
        return pace, size, (waited.clamp_min(0) + 1) * stuck

    def sample(self, observation: Tensor, state: State, rng: np.random.Generator) -> tuple[Tensor, State]:
        return self.step(observation, state)

    def future(self, inputs: Inputs, state: State, width: int) -> Tensor:
        """Observation rows with the joints where the course has them after an episode's first step."""
        rows, state = inputs.rows[:, :width].clone(), self.step(cast(Tensor, inputs.observation), state)[1]
        moved = state["memory"].split_with_sizes(self.widths, dim=1)[3]
        aim = self.predictor.row(state["progress"][:, 0]).pose + moved
        rows[:, self.columns] += self.predictor.shortest(aim - rows[:, self.columns])
        return rows

    def between(self, now: Inputs, later: Inputs) -> Tensor:
        """The actions that ask for the joints of `later`. The others are those that would start a course."""
        start = self.initial_state(len(now.rows))
        change = (later.rows - self.future(now, start, now.rows.shape[1]))[:, self.columns]
        actions = self.step(cast(Tensor, now.observation), start)[0]
        return torch.addmm(actions, self.predictor.shortest(change), self.inverse.spread).clamp(*self.limits)
