"""`Guard`: the limits on a policy's actions, and the measures of novelty for its observations."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from pidm_agents.core.camera_novelty import CameraNovelty
from pidm_agents.core.limits import Limits
from pidm_agents.core.novelty import SEARCHED, Novelty
from pidm_agents.core.policy import Policy, State
from pidm_agents.core.reach import Reach
from pidm_agents.core.robot_limits import fit_to_robot
from pidm_agents.data.dataset import Dataset, column_bounds
from pidm_agents.data.images import is_image
from pidm_agents.data.spaces import categories, parts, row_width
from pidm_agents.data.tasks import Task
from pidm_agents.data.units import ERROR_CODES
from pidm_agents.io.border import ACTION_MASKS, LAST_ACTIONS, NO_ACTION, STEPS
from pidm_agents.io.ranges import Label
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.preprocess.sight import Sight
from pidm_agents.scene.hand import position_targets
from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.syntax import Layout, Point

SPREADS = 6  # standard deviations from the mean that count as familiar, where no more is known
IMPOSSIBLE_SPANS, IMPOSSIBLE_FLOOR = 4, 10.0  # how far outside its range an impossible reading lies
POSE_SPANS, POSE_FLOOR = 2, 4.0  # the same for a pose, by the widest joint, and over half a turn in radians
PAST_LIMITS = 0.25  # the same for a joint with a model, as a share of the range between its limits
WIDE = 100  # margins: how far that grows for a column that is not read, or whose space allows it


class Guard(nn.Module):
    """Until it is fitted or loaded, it knows only the spaces. `state_space` has images as components.

    `settings` are those that the user gave. `origin` is the pipeline's, for the columns of a state.
    """

    def __init__(
        self, task: Task, state_space: spaces.Space, settings: Any = None, origin: np.ndarray | None = None
    ) -> None:
        super().__init__()
        shown = getattr(settings, "action_range", None) == "demonstrated"
        self.limits = Limits(task.action_space, getattr(settings, "max_change", None), shown)
        ignored = getattr(settings, "ignore", "auto")
        self.unchecked: Any = () if ignored == "auto" else ignored  # the columns that the user leaves out
        self.novelty, self.space, self.fitted = Novelty(), state_space, False
        self.cameras = CameraNovelty(task.observation_space, state_space)
        self.names: Sequence[str] = ()  # a log's
        self.reach: Reach | None = None
        seen, states = list(parts(task.observation_space)), list(parts(state_space))
        self.is_component = np.repeat(list(map(is_image, seen)), list(map(row_width, states)))
        # Each column that is not of an image: where it is in a state, and where in an observation.
        self.readings = np.flatnonzero(~self.is_component)
        extra = np.cumsum([row_width(a) - row_width(b) for a, b in zip(seen, states, strict=True)])
        self.columns = self.readings + np.repeat(extra, list(map(row_width, states)))[self.readings]
        origin = np.zeros(len(self.is_component)) if origin is None else origin
        self.origin = np.zeros(row_width(task.observation_space))  # for the columns of an observation
        self.origin[self.columns] = origin[self.readings]
        self.bounds = ends = column_bounds(state_space) - origin
        bounded = np.isfinite(ends).all(axis=0)
        low, high = np.where(bounded, ends, 0)
        self.novelty.keep(low=low, high=high, allowance=np.where(high > low, (high - low) / 2, np.inf))

    def know(self, kinematics: Kinematics | None) -> None:
        """Take the robot's kinematics, before it is fitted or loaded."""
        if kinematics is not None:
            self.reach, self.novelty.kinematics = Reach(), deepcopy(kinematics).cpu()

    def fit(
        self, dataset: Dataset, pipeline: Pipeline[Any], relative_to: Sequence[Point], episodes: Sequence[int]
    ) -> None:
        """Learn from what `tabulate` gave. A policy `relative_to` points does not mind where they lie.

        `episodes` are the user's numbers for those of `dataset`.
        """
        self.know(pipeline.kinematics)
        kinematics, observed = self.novelty.kinematics, Layout(self.space).points(pipeline.settings.points)
        things = pipeline.points[pipeline.hands :]
        if pipeline.computes_hands and not things:
            relative_to = ()
        own = [point.angle for point in observed if point.angle]
        angles = list(dict.fromkeys([*Layout(self.space).angles(pipeline.settings.angles), *own]))
        self.novelty.fit(
            dataset,
            is_id=categories(self.space)[1] > 0,
            is_component=self.is_component,
            ignore=pipeline.settings.ignore,
            angles=angles,
            points=relative_to,
            placed=() if relative_to else pipeline.placed,
        )
        if isinstance(pipeline.images, Sight):  # its policy knows the things, and has alarms for them
            self.novelty.keep(**{name: self.novelty.get_buffer(name)[:0] for name in SEARCHED})
        elif self.reach is not None and kinematics and relative_to:
            self.reach.fit(dataset.observations, kinematics, things)
        if self.novelty.searches:
            self.novelty.origins[:, 0] = torch.tensor(episodes)[self.novelty.origins[:, 0]]
        self.fit_limits(dataset, pipeline)
        if not self.limits.discrete:
            fit_to_robot(self.limits, pipeline, bool(relative_to))
        self.names, self.fitted = pipeline.names, True

    def fit_limits(self, dataset: Dataset, pipeline: Pipeline[Any]) -> None:
        """The part of `fit` that is about actions."""
        targets = position_targets(pipeline.joints, pipeline.hand, pipeline.points)
        # The poses of a robot's hands follow the observation's columns, as they follow a state's.
        extended = replace(dataset, observations=pipeline.extend_hands(dataset.observations))
        width, hands = (
            len(self.is_component),
            np.arange(extended.observations.shape[1] - len(self.is_component)),
        )
        readings, columns = np.r_[self.readings, width + hands], np.r_[self.columns, len(self.origin) + hands]
        self.limits.fit(extended, targets, columns[readings.searchsorted(targets.columns)], pipeline.growing)

    def poses(self, observation: Tensor) -> Tensor:
        """Observation rows as the limits read them: followed by the robot's hands, if targets are theirs."""
        if (kinematics := self.novelty.kinematics) is None or self.limits.last_pose < len(self.origin):
            return observation
        joints = observation[:, self.columns[self.readings.searchsorted(kinematics.columns)].tolist()]
        return torch.cat([observation, kinematics.poses(joints)], dim=1)

    def estimate(self, features: Features) -> None:
        """Go by the means and spreads of standardised `features`, which is all that version 1 kept."""
        novelty = self.novelty
        own = (features.source < len(novelty.low)) & ~features.one_hot
        source, centre, scale = (
            part[own].cpu() for part in (features.source, features.centre, features.scale)
        )
        novelty.low[source], novelty.high[source] = centre - 2 * scale, centre + 2 * scale
        novelty.allowance[source] = (SPREADS - 2) * scale

    def measure(
        self, observation: Tensor, rows: Tensor, alarms: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """What `Novelty` returns for an observation's state `rows`, with its cameras' novelty included.

        A policy's `alarms` count too, and follow the columns among the faults.
        """
        novelty, faults, nearest = self.novelty(rows)
        if self.reach is not None and self.reach.fitted:
            beyond = self.reach(rows)
            novelty, faults = torch.maximum(novelty, beyond.amax(dim=1)), torch.maximum(faults, beyond)
        if self.cameras.fitted:
            cameras, camera_faults = self.cameras(observation)
            # A wrong picture misleads the search, which would then blame sound columns too.
            outside = self.novelty.outside(rows)
            faults = torch.where(cameras[:, None] > 1, camera_faults + outside * (outside > 1), faults)
            novelty = torch.maximum(novelty, cameras)
        if alarms is not None:
            novelty = torch.maximum(novelty, alarms.amax(dim=1))
            faults = torch.cat([faults, alarms * (alarms > 1)], dim=1)
        return novelty, faults, nearest

    def initial_state(self, policy: Policy, batch: int) -> State:
        """The policy's, with the last actions if the limits need them and no history has them."""
        state = policy.initial_state(batch)
        if self.limits.slows and not has_history(state):
            state = state | {
                LAST_ACTIONS: self.limits.rest.new_full((batch, len(self.limits.rest)), NO_ACTION)
            }
        return state

    def step(
        self, policy: Policy, step: Callable[..., tuple[Tensor, State]], observation: Tensor, state: State
    ) -> tuple[Tensor, State]:
        """A `step` of `policy`, within the limits."""
        limits, own = self.limits, state
        if limits.discrete:
            if limits.narrows:
                given = state.get(ACTION_MASKS, limits.ids[None])
                # Where the caller allows no demonstrated action, its masks have the last word.
                groups = (given & limits.ids).split(categories(limits.space)[1].tolist(), dim=1)
                stuck = torch.cat([~g.any(dim=1, keepdim=True) & (g | ~g) for g in groups], dim=1)
                own = state | {ACTION_MASKS: given & (limits.ids | stuck)}
            return step(observation, own)
        last, known = last_actions(state, limits.rest)
        if limits.slows and not has_history(state):
            own = {name: part for name, part in state.items() if name != LAST_ACTIONS}
            if (first := policy.initial_state(1).get(LAST_ACTIONS)) is not None:
                own[LAST_ACTIONS] = torch.where(known, last, first)
        actions, after = step(observation, own)
        return limits(actions, self.poses(observation), last, known, not own), after

    def labels(self) -> list[Label]:
        """A name for each column of a state, or its number. An image's columns share one."""
        layout = Layout(self.space, self.names)
        labels: list[Label] = list(layout.labels or range(layout.width))
        for name, columns in layout.parts.items():
            for column in columns if self.is_component[columns[0]] else ():
                labels[column] = name or "image"
        return labels

    def ranges(self) -> dict[str, list[Any]]:
        """What `Ranges` needs, as plain lists, with the `origin` if there is one."""
        novelty, labels = self.novelty, self.labels()
        low, high, allowance = (
            part.double().numpy(force=True)[self.readings]
            for part in (novelty.low, novelty.high, novelty.allowance)
        )
        spans, size = high - low, np.maximum(-low, high)
        # A few episodes may show a column at one place alone, so the widest range gives the units' scale.
        widest = max(IMPOSSIBLE_SPANS * spans.max(initial=0), IMPOSSIBLE_FLOOR)
        margin = np.maximum(np.maximum(size, allowance), widest)
        pose, period = (it.numpy(force=True) for it in (self.limits.pose, self.limits.pose_units[2]))
        if (bounded := np.isin(self.columns, pose[period == 0])).any():  # a target would start from there
            tight = max(POSE_SPANS * spans[bounded].max(), POSE_FLOOR)
            tight = np.maximum(tight, allowance * bool(novelty.pairs.numel()))  # a hand follows its objects
            margin = np.where(bounded, np.minimum(margin, tight), margin)
        if novelty.pairs.numel():  # the policy reads only these points, and a dropped object may spin wildly
            margin[~bounded & ~np.isin(self.readings, novelty.pairs.numpy(force=True))] *= WIDE
        if (kinematics := novelty.kinematics) and novelty.pairs.numel():  # the ranges are the model's limits
            chain = self.readings.searchsorted(kinematics.columns)
            margin[chain] = PAST_LIMITS * spans[chain]
        lowest, highest = self.bounds[:, self.readings]
        declared = np.maximum(low - lowest, highest - high)  # what the space allows is possible
        margin = np.where(declared < WIDE * margin, np.maximum(margin, declared), margin)
        codes = np.array(ERROR_CODES)[:, None] - self.origin[self.columns]
        gaps = np.maximum(low - codes, codes - high)
        nearest_code = 0.99 * np.where(gaps > spans, gaps, np.inf).min(axis=0)
        margin = np.where(np.isfinite(margin), np.minimum(margin, nearest_code), margin)
        margin[np.isin(self.readings, self.unchecked) & ~np.isin(self.columns, pose)] = np.inf
        found = {"columns": self.columns, "low": low, "high": high, "margin": margin}
        known = np.isfinite(margin) & (categories(self.space)[1] == 0)[self.readings]
        named: dict[str, Any] = {"labels": [labels[column] for column in self.readings[known]]}
        named |= {"origin": self.origin.tolist()} if self.origin.any() else {}
        return named | {key: values[known].tolist() for key, values in found.items()}

    @property
    def judges(self) -> bool:
        """Whether it knows anything to measure novelty by."""
        return self.novelty.searches or self.cameras.fitted or bool(self.novelty.allowance.isfinite().any())


def has_history(state: State) -> bool:
    """Whether `state` counts the steps beside its last actions, which mean nothing at step 0."""
    return STEPS in state and LAST_ACTIONS in state


def last_actions(state: State, like: Tensor) -> tuple[Tensor, Tensor]:
    """The last action rows, and a mask of those that there were."""
    last = state.get(LAST_ACTIONS, torch.full_like(like, NO_ACTION)[None])
    known = last.abs() < -NO_ACTION / 2
    return last, known & (state[STEPS][:, None] > 0) if has_history(state) else known
