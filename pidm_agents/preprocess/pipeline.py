"""The steps that every agent's data goes through, so that a comparison measures methods and not plumbing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from pidm_agents.data.columns import Columns, noise_columns, phase_columns
from pidm_agents.data.dataset import Dataset
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.spaces import categories, row_width
from pidm_agents.data.tasks import Task
from pidm_agents.io.observations import has_images
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.encoders import OWN, PIXELS, make_encoder
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.history import History
from pidm_agents.preprocess.images import ImageFeatures
from pidm_agents.preprocess.settings import Settings

S = TypeVar("S", bound=Settings)


class Pipeline(Generic[S]):
    """Images become components, columns become scaled features, and a history adds its own.

    It is filled by `fit` or by `restore`. Its `settings` then hold what it chose for each ``"auto"``.
    `encoder` is a user's own, or says where a named one is now.
    """

    features: Features
    actions: ActionHead
    history: History | None

    def __init__(
        self, task: Task, settings: S, device: torch.device, encoder: Any, trust_remote_code: bool
    ) -> None:
        observation_space = self.state_space = task.observation_space
        self.settings, self.action_space, self.phases = settings, task.action_space, task.match_on
        self.images: ImageFeatures | None = None
        if not has_images(observation_space):
            if settings.encoder != PIXELS:
                raise ValueError(f"an encoder reads images, and {observation_space} holds none")
            return
        if encoder is None and settings.encoder == OWN:
            raise ValueError("for an encoder of your own, pass the module or function itself as encoder=")
        side = None if settings.encoder_size == "auto" else settings.encoder_size
        made = make_encoder(settings.encoder if encoder is None else encoder, side, device, trust_remote_code)
        self.settings = replace(settings, encoder=OWN if callable(encoder) else made.name)
        self.images = ImageFeatures(observation_space, made, settings.components)
        self.state_space = self.images.space

    def fit(self, dataset: Dataset, growing: bool) -> Dataset:
        """Fit the steps after `images` to what `tabulate` gave, and return it as the training set.

        If the data is `growing`, later rows may vary where these do not.
        """
        settings, width = self.settings, row_width(self.state_space)
        if not dataset.acted.any():
            raise ValueError("these demonstrations have no actions; at least one episode needs them")
        is_component = np.zeros(width, dtype=bool) if self.images is None else self.images.is_component
        self.actions = self._action_head().fit(dataset, growing)
        columns = Columns.of(dataset, categories(self.state_space)[1] > 0)
        if (match_on := settings.match_on) == "auto":
            match_on = self.phases or phase_columns(dataset, columns)
        if (ignore := settings.ignore) == "auto":
            targets = self.actions.encode(torch.from_numpy(dataset.actions)).numpy()
            noise = noise_columns(dataset, columns, targets) & ~is_component
            ignore = tuple(column for column in np.flatnonzero(noise).tolist() if column not in match_on)
        for name, chosen in (("match_on", match_on), ("ignore", ignore)):
            if chosen and max(chosen) >= width:
                raise ValueError(f"{name} names column {max(chosen)}, but the columns are 0 to {width - 1}")
        self.settings = replace(settings, match_on=match_on, ignore=ignore)
        self.features = Features.fit(
            dataset,
            self.state_space,
            columns,
            standardize=settings.standardize,
            ignore=ignore,
            match_on=match_on,
            growing=growing,
            is_component=is_component,
        )
        self.history = self._history()
        dataset = self.with_history(dataset)
        if self.history is not None:
            self.features.add_history(dataset.observations[:, width:])
        return dataset

    def restore(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Take the features from a checkpoint, as networks go by them. The rest is loaded with the policy."""
        self.features, self.actions = Features(), self._action_head()
        self.features.load_state_dict({key: tensors[f"features.{key}"] for key in self.features.state_dict()})
        self.history = self._history()

    def tabulate(self, demos: Demonstrations) -> Dataset:
        """`demos` as flat arrays of states, checked against the spaces."""
        states = demos if self.images is None else self.images.convert(demos)
        return Dataset.of(states, self.state_space, self.action_space, self.settings.clip_actions)

    def with_history(self, dataset: Dataset) -> Dataset:
        """What `tabulate` gave, in the form of the training set."""
        return dataset if self.history is None else self.history.extend(dataset, self.features, self.actions)

    def _action_head(self) -> ActionHead:
        return ActionHead(self.action_space, getattr(self.settings, "squash", False))

    def _history(self) -> History | None:
        settings = self.settings
        return (
            None
            if settings.history == 1
            else History(len(self.features.source), self.actions.width, settings)
        )
