"""The follower's policy: find the place, warp the reference there, set the pace, and ask the response."""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.follower.progress import FROM_THE_START, Clock, Progress
from pidm_agents.algorithms.pidm.follower.recordings import Recordings
from pidm_agents.algorithms.pidm.follower.reference import Reference, Row
from pidm_agents.algorithms.pidm.follower.regression import RegressionWarp
from pidm_agents.algorithms.pidm.follower.response import Response
from pidm_agents.algorithms.pidm.follower.rigid import RigidWarp
from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings
from pidm_agents.base.buffers import derived
from pidm_agents.core.policy import FeaturePolicy, Inputs, Standing, State
from pidm_agents.data.dataset import bounds
from pidm_agents.data.spaces import row_width
from pidm_agents.preprocess.pipeline import Pipeline


class Step(NamedTuple):
    """One step of the follower. It should give the coordinates that `motion`."""

    actions: Tensor
    state: State
    motion: Tensor
    row: Row
    deviation: Tensor


class FollowerPolicy(FeaturePolicy):
    """Its state is ``progress``, a `Clock`; and ``memory``: for each coordinate the offset with which the
    place was taken up, the last shift, the last pose and the observer's state, and then the warp's own."""

    columns: Tensor  # (coordinates,) in an observation, or -1

    def __init__(self, pipeline: Pipeline[Any], rigid: bool, tuning: FollowerSettings, gain: float) -> None:
        super().__init__(pipeline.features, pipeline.actions)
        self.tuning, self.gain, self.width = tuning, gain, row_width(pipeline.state_space)
        self.rigid = rigid
        self.warp: Any = RigidWarp(pipeline, tuning) if rigid else RegressionWarp(tuning)
        self.reference, self.progress = Reference(), Progress(tuning)
        self.response = Response(np.stack(bounds(cast(Any, pipeline.action_space))))
        self.register_buffer("columns", torch.empty(0))

    def fit(self, recordings: Recordings) -> None:
        """Lay out the courses of the `recordings`."""
        courses = self.warp.fit(recordings)
        self.reference.fit(recordings, courses)
        self.progress.fit(recordings, courses, self.gain)
        self.response.fit(recordings, courses.speeds, self.tuning, self.gain)
        self.keep(columns=courses.columns)

    @derived
    def widths(self) -> list[int]:
        """Of the parts of ``memory``."""
        return [len(self.columns)] * 4 + [self.warp.width]

    def initial_state(self, batch: int) -> State:
        memory = self.response.bounds.new_zeros(batch, sum(self.widths))
        return {"progress": memory.new_full((batch, 4), -1, dtype=torch.float64), "memory": memory}

    def step(self, observation: Tensor, state: State) -> tuple[Tensor, State]:
        return self.follow(observation if self.images is None else self.images(observation), state)[:2]

    def sample(self, observation: Tensor, state: State, rng: np.random.Generator) -> tuple[Tensor, State]:
        return self.step(observation, state)

    def follow(self, observation: Tensor, state: State) -> Step:
        """`step`, for an observation whose images have become columns."""
        clock = Clock(*state["progress"].split_with_sizes([1] * 4, dim=1))
        offset, shifted, before, observer, own = state["memory"].split_with_sizes(self.widths, dim=1)
        fresh, retry = clock.place < 0, (clock.eased < 0) & (clock.place >= 0)

        scene = self.warp.see(observation, own, fresh)
        clock = self.progress.locate(observation, clock, lambda: self.warp.distances(scene, self.reference))
        (row, last), anew = self.reference(clock.place), clock.eased < 0
        warped = self.warp(scene, row, shifted, clock.pace.float(), retry)

        # Where a place is taken up anew, the aim starts at the present pose, so that nothing jolts.
        offset = torch.where(anew, warped.deviation - warped.shift, offset)
        clock, left, fading = self.progress.ease(clock, offset)
        aim = warped.shift + left, fading.addcmul(warped.shift - shifted, ~anew)
        pose, pace = row.pose + warped.deviation, self.progress.pace(clock, warped)
        velocity = (pose - before) * ~anew
        now = warped.deviation, velocity, observer
        actions, expected, observer = self.response(row, pace * (clock.place < last), aim, now, anew)

        progress = self.progress.advance(clock, warped, pace, velocity, last)
        memory = torch.cat([offset, warped.shift, pose, observer, warped.memory], dim=1)
        actions = actions.round() if self.actions.whole else actions
        return Step(actions, {"progress": progress, "memory": memory}, expected - pose, row, warped.deviation)

    def opening_state(self) -> State:
        progress = self.initial_state(1)["progress"]
        progress[:, 0] = -1 if self.rigid else FROM_THE_START  # objects show how far a task has come
        return {"progress": progress}

    def rates(self) -> Tensor:
        return (1 - self.response.parts[0]) @ self.response.spread.abs() > 0

    def standing(self, state: State) -> Standing:
        place, _, eased, _ = state["progress"][0].tolist()
        row, last = self.reference(state["progress"][:, :1].clamp_min(0).to(self.columns.device))
        goes_on = self.warp.read(row.plan)[1].speed.any() if self.rigid else self.progress.ends[int(place)]
        return Standing(place, eased < 1 and not self.rigid, eased < 0, bool(place >= last and not goes_on))

    def future(self, inputs: Inputs, state: State, width: int) -> Tensor:
        """Observation rows with the coordinates where they should be after an episode's first step."""
        rows, seen = inputs.rows[:, :width].clone(), self.columns >= 0
        rows[:, self.columns[seen]] += self.follow(rows, state).motion[:, seen]
        return rows

    def between(self, now: Inputs, later: Inputs) -> Tensor:
        """The actions that lead to the coordinates of `later`. The others are those that start a course."""
        actions, _, step, *_ = self.follow(now.rows[:, : self.width], self.initial_state(len(now.rows)))
        further = ((later.rows - now.rows)[:, self.columns] - step) * (self.columns >= 0)
        return self.response.changed(actions, further / self.response.parts[5])
