"""The steps that every agent's data goes through, so that a comparison measures methods and not plumbing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from gymnasium import spaces

from pidm_agents.base.settings import fill_auto
from pidm_agents.data.centring import origin_of
from pidm_agents.data.columns import Columns, noise_columns, phase_columns
from pidm_agents.data.dataset import Dataset
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.spaces import categories, row_width
from pidm_agents.data.tasks import Task
from pidm_agents.io.observations import has_images
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.encoders import MOTION, OBJECTS, OWN, PIXELS, make_encoder
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.geometry import Geometry
from pidm_agents.preprocess.history import History
from pidm_agents.preprocess.images import Camera, ImageFeatures
from pidm_agents.preprocess.motion import MotionCamera
from pidm_agents.preprocess.settings import Settings
from pidm_agents.preprocess.sight import Sight
from pidm_agents.scene.discovery import Found, find_angles, find_points, is_continuous, oriented
from pidm_agents.scene.hand import Hand, hand_of
from pidm_agents.scene.joints import Joints, find_joints
from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.robot import Robot, as_robot, built_in
from pidm_agents.scene.survey import Scene, Survey
from pidm_agents.scene.syntax import Layout, Point, check_apart, reconciled
from pidm_agents.scene.vision.links import Links

S = TypeVar("S", bound=Settings)


class Pipeline(Generic[S]):
    """Images become components, points add their offsets, columns are scaled, and a history adds its own.

    It is filled by `fit` or by `restore`. Its `settings` then hold what it chose for each ``"auto"``.
    `encoder` is a user's own, or says where a named one is now.
    """

    table: Dataset  # what `fit` was given
    features: Features
    actions: ActionHead
    history: History | None
    geometry: Geometry | None
    points: tuple[Point, ...]  # in rows that `extend_hands` made: the hands, and then the other things
    kinematics: Kinematics | None = None  # of the robot in the `settings`
    named_robot: Any = None  # the environment's
    logged_robot: str | None = None  # the dataset's, which can only be a built-in: a log opens no other file
    no_robot = ""  # why that is not used
    unfollowed: tuple[str, ...] = ()  # the names of what looks like objects, beside an arm, but is no point
    placed: tuple[Point, ...] = ()  # those and the points' objects; a loaded agent has neither
    action_names: Sequence[str] = ()  # a log's, or the environment's `joint_names`
    joints: Joints  # the columns that have an action of their own; a loaded agent has none
    names: Sequence[str] = ()  # a log's, for the observation's columns
    origin: np.ndarray | None = None  # (state width,) subtracted from large coordinates; `tabulate` finds it
    growing = False  # whether later rows may vary where those that it was fitted to do not
    declared_points = False  # whether the user named them
    no_points = ""  # why `fit` came to none
    hand: Hand | None = None  # how the actions move the first point, if they do; a loaded agent has none

    def __init__(
        self, task: Task, settings: S, device: torch.device, encoder: Any, trust_remote_code: bool
    ) -> None:
        observation_space = self.state_space = task.observation_space
        self.device = device
        self.settings, self.action_space, self.phases = settings, task.action_space, task.match_on
        self.images: ImageFeatures | Sight | None = None
        self.settings = settings = fill_auto(settings, encoder=PIXELS)
        if not has_images(observation_space):
            if settings.encoder != PIXELS:
                raise ValueError(f"an encoder reads images, and {observation_space} holds none")
            return
        if settings.encoder == OBJECTS:
            self.images = Sight(observation_space)
            self.state_space = self.images.space
            return
        if encoder is None and settings.encoder == OWN:
            raise ValueError("for an encoder of your own, pass the module or function itself as encoder=")
        side = None if settings.encoder_size == "auto" else settings.encoder_size
        given = settings.encoder if encoder is None else encoder
        made = make_encoder(given, side, device, trust_remote_code, settings.encoder_processor)
        self.settings = replace(settings, encoder=OWN if callable(encoder) else made.name)
        camera = MotionCamera if self.settings.encoder == MOTION else Camera
        self.images = ImageFeatures(observation_space, made, settings.components, camera)
        self.state_space = self.images.space

    def fit(self, dataset: Dataset, growing: bool, geometric: bool = True) -> Dataset:
        """Fit the steps after `images` to what `tabulate` gave, and return it as the training set.

        If the data is `growing`, later rows may vary where these do not. Unless
        `geometric`, points and angles add no columns.
        """
        settings, width = self.settings, row_width(self.state_space)
        self.table, self.growing = dataset, growing
        if not dataset.acted.any():
            raise ValueError("these demonstrations have no actions; at least one episode needs them")
        is_component = np.zeros(width, dtype=bool) if self.images is None else self.images.is_component
        ids = categories(self.state_space)[1] > 0
        columns = Columns.of(dataset, ids)
        if (match_on := settings.match_on) == "auto":
            match_on = self.phases or phase_columns(dataset, columns)
        if (ignore := settings.ignore) == "auto":
            targets = self._action_head().fit(dataset, growing).encode(torch.from_numpy(dataset.actions))
            noise = noise_columns(dataset, columns, targets.numpy()) & ~is_component
            ignore = tuple(column for column in np.flatnonzero(noise).tolist() if column not in match_on)
        for name, chosen in (("match_on", match_on), ("ignore", ignore)):
            if chosen and max(chosen) >= width:
                raise ValueError(f"{name} names column {max(chosen)}, but the columns are 0 to {width - 1}")
        self.settings = replace(settings, match_on=match_on, ignore=ignore)
        self.locate(dataset, () if settings.ignore == "auto" else ignore)
        self.geometry, self.history = self._geometry() if geometric else None, None
        space, action_space = self.state_space, self.action_space
        if self.geometry is not None:
            # A history holds executed actions, an interactive agent executes its own, and tanh has bounds.
            plain = growing or settings.history != 1 or getattr(settings, "squash", False)
            action_space = self.geometry.fit(dataset, None if plain else self.hand, action_space)
            dataset, ignore = self.geometry.extend(dataset), (*ignore, *self.geometry.replaced)
            added = dataset.observations.shape[1] - width
            space = spaces.Tuple([space, spaces.Box(-np.inf, np.inf, (added,))])
            columns, is_component = (
                Columns.of(dataset, np.pad(ids, (0, added))),
                np.pad(is_component, (0, added)),
            )
        self.actions = self._action_head(action_space).fit(dataset, growing)
        self.features = Features.fit(
            dataset,
            space,
            columns,
            standardize=settings.standardize,
            ignore=ignore,
            match_on=match_on,
            growing=growing,
            is_component=is_component,
        )
        if (history := self._history()) is not None:
            dataset, self.history = history.extend(dataset, self.features, self.actions), history
            past = dataset.observations[:, len(is_component) :]
            self.features.add_history(past, history.spread(past))
        return dataset

    @property
    def has_components(self) -> bool:
        """Whether any column of a state is an image's principal component."""
        return self.images is not None and bool(self.images.is_component.any())

    @property
    def computes_hands(self) -> bool:
        """Whether the first `points` come from the robot's joints, and not from the observation."""
        return isinstance(robot := self.settings.robot, Robot) and not robot.hand_observed

    @property
    def hands(self) -> int:
        """How many of the `points` are hands."""
        return self.kinematics.hands if self.kinematics and self.computes_hands else min(len(self.points), 1)

    @property
    def drives_joints(self) -> bool:
        """Whether each of the robot's joints has its action in `joints`. A loaded agent cannot tell."""
        chain = self.kinematics.columns if self.kinematics and self.computes_hands else None
        return chain is not None and {*chain} <= {*self.joints.columns.tolist()}

    def extend_hands(self, rows: np.ndarray) -> np.ndarray:
        """(N, width) states, followed by xyz and wxyz for each hand that comes from the robot's joints."""
        return self.kinematics.extended(rows) if self.kinematics and self.computes_hands else rows

    def locate(self, dataset: Dataset, ignored: Sequence[int]) -> None:
        """Read or find the angles, the joints, the robot and the points, and the actions that move the hand.

        Nothing is looked for in the columns that the user has `ignored`.
        """
        settings, layout = self.settings, Layout(self.state_space, self.names)
        searched = Layout(self.state_space, self.names)
        searched.ids[list(ignored)] = True
        searched.ids |= self.images is not None and self.images.is_component
        searched.ids |= isinstance(self.images, Sight) and self.images.is_seen
        if settings.angles != "auto":
            angles = layout.angles(settings.angles)
        else:
            angles = () if self.has_components else find_angles(dataset, searched)
        usable = (categories(self.state_space)[1] == 0) & isinstance(self.action_space, spaces.Box)
        usable &= self.images is None or ~self.images.is_seen

        def joints_without(columns: Collection[int]) -> Joints:
            return find_joints(dataset, usable & ~np.isin(range(len(usable)), list(columns)), angles)

        self.joints = joints_without(())
        self.declared_points = settings.points != "auto"
        if settings.points != "auto":
            found = Found(layout.points(settings.points), "points= is empty")
        elif not self.has_components:
            found = find_points(dataset, searched, self.action_space, bool(settings.match_on), self.joints)
        else:
            found = Found(reason="they are not looked for in observations with images")
        origin = np.zeros(layout.width) if self.origin is None else self.origin
        survey = Survey(
            dataset,
            searched,
            joints_without,
            self.joints,
            found.points,
            self.declared_points,
            self.action_names,
            origin,
        )
        scene = self._scene(survey)
        points, self.joints = oriented(reconciled(scene.points, angles), angles), scene.joints
        self.no_points = "" if points else "no object was found" if scene.robot else found.reason
        unfollowed = survey.unfollowed(scene)
        self.unfollowed = tuple(map(layout.name_of, unfollowed))
        self.placed = (*points[0 if scene.robot else 1 :], *unfollowed) if survey.driven_arm(scene) else ()
        if settings.angles == "auto":
            used = {column for point in points for column in point.used}
            angles = tuple(angle for angle in angles if used.isdisjoint(angle.columns))
        elif settings.points != "auto":
            check_apart(points, angles)
        texts: dict[str, Any] = {"points": tuple(map(str, points)), "angles": tuple(map(str, angles))}
        self.settings = replace(settings, robot=scene.robot, **texts)
        self._read_scene()
        if self.hands == 1 and is_continuous(self.action_space) and not self.drives_joints:
            extended = replace(dataset, observations=self.extend_hands(dataset.observations))
            self.hand = hand_of(extended, self.points[0].columns)

    def _scene(self, survey: Survey) -> Scene:
        """With the user's robot, or with the named one if it fits."""
        if isinstance(robot := self.settings.robot, Robot):
            return survey.with_robot(robot)
        if robot == "auto" and (self.named_robot or self.logged_robot):
            try:
                if isinstance(named := as_robot(self.named_robot or built_in(str(self.logged_robot))), Robot):
                    return survey.with_robot(named)
            except (ValueError, ImportError) as error:
                self.no_robot = str(error)
        return (
            survey.without_robot() if is_continuous(self.action_space) else Scene(survey.points, self.joints)
        )

    def _read_scene(self) -> None:
        """Make the `kinematics` and the `points` from the settings."""
        layout, robot = Layout(self.state_space), self.settings.robot
        self.kinematics, self.points = None, layout.points(self.settings.points)
        if isinstance(robot, Robot):
            layout.columns(robot.joints, "the robot")
            self.kinematics = Kinematics(robot, self.origin).to(self.device)
            self.points = self.kinematics.points(layout.width) * self.computes_hands + self.points
        if isinstance(self.images, Sight):
            self.images.links = Links(self.kinematics, self.points[: not self.kinematics], layout.width).to(
                self.device
            )

    def restore(self, tensors: Mapping[str, torch.Tensor], origin: Sequence[float]) -> None:
        """Take the features from a checkpoint, as networks go by them. The rest is loaded with the policy."""
        self.features, self.actions = Features(), self._action_head()
        self.features.load_state_dict({key: tensors[f"features.{key}"] for key in self.features.state_dict()})
        self.origin = np.zeros(row_width(self.state_space)) + (origin or 0)
        self.settings = fill_auto(self.settings, points=(), angles=(), robot=None)  # as in version 1
        self._read_scene()
        self.geometry = self._geometry() if "geometry.home" in tensors else None
        self.history = self._history()

    def tabulate(self, demos: Demonstrations) -> Dataset:
        """`demos` as flat arrays of states, checked against the spaces. The first call fixes the `origin`."""
        space = self.state_space
        states = (demos if self.images is None else self.images.convert(demos)).aligned_to(space)
        if self.origin is None:
            self.origin = origin_of(states, space)
        return Dataset.of(states, space, self.action_space, self.settings.clip_actions, self.origin)

    def with_history(self, dataset: Dataset) -> Dataset:
        """What `tabulate` gave, in the form of the training set."""
        dataset = dataset if self.geometry is None else self.geometry.extend(dataset)
        return dataset if self.history is None else self.history.extend(dataset, self.features, self.actions)

    def _geometry(self) -> Geometry | None:
        layout = Layout(self.state_space)
        angles = layout.angles(self.settings.angles)
        adds = len(self.points) > 1 or angles or any(point.angle for point in self.points)
        hands = self.kinematics if self.computes_hands else None
        return Geometry(self.points, angles, layout.width, hands, self.kinematics is None) if adds else None

    def _action_head(self, space: spaces.Space | None = None) -> ActionHead:
        return ActionHead(space or self.action_space, getattr(self.settings, "squash", False))

    def _history(self) -> History | None:
        settings = self.settings
        return (
            None
            if settings.history == 1
            else History(len(self.features.source), self.actions.width, settings)
        )
