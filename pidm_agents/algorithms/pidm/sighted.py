"""The follower with cameras as the source of its scene. It holds still while it cannot trust what it sees."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.follower.policy import FollowerPolicy, Step
from pidm_agents.algorithms.pidm.follower.progress import retried
from pidm_agents.algorithms.pidm.follower.recordings import Recordings
from pidm_agents.algorithms.pidm.follower.segments import HELD
from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings
from pidm_agents.algorithms.pidm.probing import Probing, Search, deliveries
from pidm_agents.core.policy import Inputs, State
from pidm_agents.core.reach import Reach
from pidm_agents.data.dataset import spread_out
from pidm_agents.io.border import ALARMS
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.preprocess.sight import Seen, Sight
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.rotations import size, to_turns
from pidm_agents.scene.vision.tracking import PATIENCE

# Shares of an arm's length:
NEEDED = 0.1  # how near a hand comes to where a thing was shown, before that thing must have been found
OPENING = 0.1  # how near to the way that it went until then a hand counts as setting out


class SightedPolicy(FollowerPolicy):
    """Its state also has ``sight``, which is the memory of `Sight` and `Probing`, and the last action.

    The arm may hide a thing at first, so it sets out as it was shown until that thing is needed.
    """

    images: Any  # a `Sight`
    due: Tensor  # (rows, things): 1 from the row of the reference at which each must have been found
    needed: Tensor  # (rows, things): 1 up to the last row whose plan depends on each
    opening: Tensor  # (places, hands, 3) where the hands were until the first such row
    in_view: Tensor  # (things,) 1 for those that a camera that stands still has shown

    def __init__(self, pipeline: Pipeline[Any], tuning: FollowerSettings, gain: float) -> None:
        super().__init__(pipeline, True, tuning, gain)
        sight, self.reach, self.probing = cast(Sight, pipeline.images), Reach(), Probing()
        self.things, self.kinematics = pipeline.points[pipeline.hands :], pipeline.kinematics
        for name in ("due", "needed", "opening", "in_view"):
            self.register_buffer(name, torch.empty(0))
        names = [f"object {number + 1}" for number in range(len(self.things))]
        self.alarms = (
            *(f"{name} does not show the arm where it is" for name in sight.names),
            *(f"{name} is frozen" for name in sight.names),
            *(f"{name} is missing" for name in names),
            *(f"{name} is out of reach" for name in names),
        )

    def fit(self, recordings: Recordings) -> None:
        super().fit(recordings)
        tracker, hands = self.images.tracker, self.warp.hands
        every = torch.arange(len(self.reference.last)).to(self.warp.speed)[:, None]
        shown, plan = self.warp.read(self.reference(every)[0].plan)
        places, length = shown[..., 3].numpy(force=True), float(tracker.length)
        weights = plan.weights[..., hands:].numpy(force=True)
        self.probing.fit(places[:, hands:, 2], deliveries(weights), tracker.holes(), length)
        fixed = [camera for camera in tracker.cameras if camera.pose.numel() and not camera.mount]
        in_view = np.array(
            [i >= tracker.coloured or any(it.table[i].any() for it in fixed) for i in range(len(self.things))]
        )
        due, opening, course = (
            np.zeros((len(places), len(self.things))),
            [],
            self.warp.course.numpy(force=True),
        )
        needed = weights.any(axis=(1, 2))
        for rows in (np.flatnonzero(course == number) for number in np.unique(course)):
            needed[rows] = needed[rows][::-1].cumsum(axis=0)[::-1] > 0
            gaps = lengths(places[rows, :hands, None] - places[rows[0], hands:]).min(axis=1)
            met = (gaps <= gaps.min(axis=0) + NEEDED * length / 10).argmax(axis=0)
            steps = [
                np.flatnonzero(gap[:at] > gap.min() + NEEDED * length).max(initial=0)
                for gap, at in zip(gaps.T, met, strict=True)
            ]
            due[rows] = np.arange(len(rows))[:, None] >= np.where(in_view, min(steps), steps)
            opening.append(places[rows[: min(steps) + 1], :hands])
        self.keep(
            due=due,
            needed=needed.astype(float),
            in_view=in_view.astype(float),
            opening=np.vstack(opening)[spread_out(np.arange(sum(map(len, opening))), 64)],
        )
        if self.kinematics is not None:
            self.reach.fit(
                recordings.dataset.observations[:, : len(recordings.cues)], self.kinematics, self.things
            )

    @property
    def _sizes(self) -> list[int]:
        return [sum(self.images.sizes), len(Search._fields), self.response.bounds.shape[1]]

    def initial_state(self, batch: int) -> State:
        state = super().initial_state(batch)
        widths = {"sight": sum(self._sizes), ALARMS: len(self.alarms)}
        return state | {name: state["memory"].new_zeros(batch, width) for name, width in widths.items()}

    def step(self, observation: Tensor, state: State) -> tuple[Tensor, State]:
        memory, search, last = state["sight"].split_with_sizes(self._sizes, dim=1)
        place, fresh = state["progress"][:, :1].clamp_min(0), memory[:, :1] == 0
        seen, hands = self._look(observation, memory, place)
        followed, searched = self._follow(seen, state, place, search)

        unseen, gone = seen.belief.weight[..., 0] == 0, seen.belief.doubt[..., 0] > PATIENCE
        due, needed = (it.index_select(0, place[:, 0].long()) for it in (self.due, self.needed))
        beyond = self.beyond(seen.rows) * needed
        alarms = torch.cat([seen.alarms, 2 * needed * ((unseen & (due > 0)) | gone), beyond], dim=1)
        halted = alarms.amax(dim=1, keepdim=True) > 1
        actions = torch.where(halted, self._still(followed, last, fresh), followed.actions)
        after = {name: torch.where(halted, state[name], part) for name, part in followed.state.items()}

        # One observation alone shows that a thing is missing or out of reach only while the arm sets out.
        early = (
            size(hands[:, None] - self.opening).amax(dim=2).amin(dim=1) < OPENING * self.images.tracker.length
        )
        at_once = torch.cat([seen.alarms, 2.0 * (unseen * self.in_view) * early, beyond * early], dim=1)
        after[ALARMS] = torch.where(fresh, at_once, alarms)
        search = torch.where(halted, search, searched)
        return actions, after | {"sight": torch.cat([seen.memory, search, actions], dim=1)}

    def observe(self, observation: Tensor, state: State) -> tuple[Inputs, State]:
        memory, place = state["sight"][:, : sum(self.images.sizes)], 0 * state["progress"][:, :1]
        rows = self._look(observation, memory, place)[0].rows
        return Inputs(rows, rows, observation), {}

    def _follow(self, seen: Seen, state: State, place: Tensor, search: Tensor) -> tuple[Step, Tensor]:
        """The follower's step, and the next `search` for a hole."""
        if not self.probing.has_holes:
            return self.follow(seen.rows, state), search
        followed = self.follow(self.images.moved(seen.rows, self.probing.aside(place, search)), state)
        back, search = self.probing(place, seen.belief.pose[..., 2], search)
        followed.state["progress"] = retried(followed.state["progress"], back)
        return followed, search

    def _look(self, observation: Tensor, memory: Tensor, place: Tensor) -> tuple[Seen, Tensor]:
        """What is seen, and the (N, hands, 3) hands. What is held at this `place` lies as it did."""
        warp, count = self.warp, self.warp.hands
        shown, plan = warp.read(self.reference(place)[0].plan)
        hands = warp.reader(self.images.forward(observation))[:, :count]
        holding = plan.weights[:, :, HELD, count:]  # (N, hands, things)
        holding = holding * (holding.cumsum(dim=1) < 1.5)
        turns = hands[..., :3] @ shown[:, :count, :, :3].transpose(2, 3)
        offsets = shown[:, None, count:, :, 3] - shown[:, :count, None, :, 3]
        places = (hands[:, :, None, :, 3] + offsets @ turns.transpose(2, 3)) @ warp.reader.basis
        headings = to_turns(shown[:, None, count:, :, :3])[..., 2:] + to_turns(turns)[:, :, None, 2:]
        in_hand = (torch.cat([places, headings], dim=3) * holding[..., None]).sum(dim=1)
        return self.images.look(observation, memory, holding.sum(dim=1)[..., None], in_hand), hands[..., 3]

    def beyond(self, rows: Tensor) -> Tensor:
        """(N, things): `Reach` for each."""
        columns = [point.columns[0] for point in self.things]
        return self.reach(rows)[:, columns] if self.reach.fitted else 0 * rows[:, columns]

    def _still(self, followed: Step, last: Tensor, fresh: Tensor) -> Tensor:
        """Actions that move nothing: the `last` targets, or at first the present pose; and no velocities."""
        is_target, response = self.response.parts[0], self.response
        still = response.changed(followed.row.action, is_target * followed.deviation - followed.row.command)
        return torch.where(fresh | self.rates(), still, last)
