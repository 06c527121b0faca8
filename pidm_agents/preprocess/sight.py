"""The encoder ``"objects"``: states in which an arm's pictures have become the poses of what it handles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from pidm_agents.data import trees
from pidm_agents.data.dataset import Dataset
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.episode import Episode
from pidm_agents.data.images import is_image
from pidm_agents.data.spaces import parts, row_width
from pidm_agents.io.observations import WHAT, ImageReader, map_images
from pidm_agents.preprocess.images import state_space
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.pictures import shrunk
from pidm_agents.scene.rotations import size
from pidm_agents.scene.syntax import Angle, Layout, Point
from pidm_agents.scene.vision.camera_fit import DELAYS
from pidm_agents.scene.vision.learning import MAX_THINGS, Lesson
from pidm_agents.scene.vision.links import Links
from pidm_agents.scene.vision.pinhole import View
from pidm_agents.scene.vision.segmenter import Segmenter, painted
from pidm_agents.scene.vision.tracking import Belief, Tracker
from pidm_agents.scene.vision.video import Arm, Video

SMALLEST = 64  # pixels a side, of a picture in which objects are looked for
PATH_LENGTHS = 2.5  # an arm without a model is taken to be this many times as long as its hand's path is wide
FROZEN = 0.05  # of an arm's length: how far its hand may go while a picture stays the same
SIGNATURES = 1_000_003  # so many that two pictures in a row all but never share one, and float32 holds each
# A camera's own numbers are its bump (2), its last picture's signature, and its two alarms.
OWN, WRONG, STALE = 5, 3, 4


class Seen(NamedTuple):
    """One step of `Sight`."""

    rows: Tensor  # states
    memory: Tensor
    belief: Belief
    alarms: Tensor  # (N, 2 * cameras), above 1 for each that is wrong, and then for each that is frozen


class Sight(nn.Module):
    """Takes the place of `ImageFeatures`. The first image's columns hold each thing's x, y, z and heading.

    Those of other images, and of a thing that has not been found, are zeros. A camera's depth is a fourth
    channel, or an image of one channel that is named as the camera is, with ``depth``. To spare the
    processor, it looks at every second step's pictures.
    """

    links: Links
    segmenter: Segmenter | None = None
    lesson: Lesson  # a loaded agent has none

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__()
        leaves, self.observation_space = list(parts(observation_space)), observation_space
        self.widths, self.is_image = list(map(row_width, leaves)), list(map(is_image, leaves))
        self.readers = [ImageReader(part) for part in leaves if is_image(part)]
        self.space = state_space(observation_space, iter([4 * MAX_THINGS] + [1] * len(self.readers)))
        self.is_seen = np.repeat(self.is_image, [row_width(part) for part in parts(self.space)])
        self.is_component, self.first = self.is_seen & False, int(self.is_seen.argmax())
        named = zip(Layout(self.space).parts, self.is_image, strict=True)
        names = [name or "image" for name, image in named if image]
        sizes = [reader.planes for reader in self.readers]
        self.colour = [
            i for i, (count, *sides) in enumerate(sizes) if count in (3, 4) and min(sides) >= SMALLEST
        ]
        self.names = [names[i] for i in self.colour]
        self.depth = [_depth_of(i, names, sizes) for i in self.colour]
        self.tracker, self._converted = Tracker(len(self.colour)), dict[int, np.ndarray]()

    @property
    def things(self) -> tuple[Point, ...]:
        """In a state. One that is round, or has a pattern, has no heading."""
        return tuple(
            Point((at, at + 1, at + 2), Angle((at + 3,)) if period else None)
            for at, period in zip(
                range(self.first, self.first + 4 * MAX_THINGS, 4),
                [*self.tracker.detector.period.tolist(), *[0] * len(self.tracker.patterns.home)],
                strict=False,
            )
        )

    @property
    def used(self) -> list[int]:
        """The numbers of the cameras that were calibrated."""
        return [number for number, camera in enumerate(self.tracker.cameras) if camera.pose.numel()]

    def fit(
        self, demos: Demonstrations, table: Dataset, grippers: Sequence[int], taught: Mapping[str, Video]
    ) -> None:
        """`table` has the `demos`' states without things. `grippers` is each hand's action of its fingers.

        `taught` are the first episode's `calibrated` videos.
        """
        self.tracker.cpu()
        for number, (episode, first) in enumerate(zip(demos, np.unique(table.first), strict=True)):
            rows, actions = slice(first, table.last[first] + 1), fingers(table, first, grippers)
            if not number:
                self.lesson = Lesson(list(taught.values()), actions)
                self.lesson.teach(self.tracker, [self.names.index(name) for name in taught])
            videos = self.videos(episode, table.observations[rows]) if number else taught
            own = {
                self.names.index(name): videos[name].like(it)
                for name, it in zip(taught, self.lesson.videos, strict=True)
            }
            self._converted[number] = self.lesson.paths(self.tracker, own, actions, episode.name)
        self.tracker.to(self.links.blank.device)

    def videos(self, episode: Episode, states: np.ndarray) -> dict[str, Video]:
        """Each camera's, by its name, for an `episode` with these `states`."""
        frames = self.links(torch.from_numpy(states).to(self.links.blank)).double().numpy(force=True)
        robot, found, what = self.links.kinematics, list[np.ndarray](), f"{WHAT} of {episode.name}"
        length = (
            max(robot.lengths)
            if robot
            else PATH_LENGTHS * float(lengths(np.ptp(frames[:, -1, :3, 3], axis=0)))
        )
        arm = Arm(frames, self.links.bones(frames, length), self.links.arms, length)
        map_images(
            lambda i, *named: found.append(self.readers[i](*named)),
            self.observation_space,
            episode.observations,
            what,
        )
        return {
            name: Video(
                [(found[i], self.readers[i]) for i in (colour, depth) if i is not None], arm, self.segmenter
            )
            for name, colour, depth in zip(self.names, self.colour, self.depth, strict=True)
        }

    def convert(self, demos: Demonstrations) -> Demonstrations:
        """As states. Once it is fitted, these must be the `demos` that it was fitted to."""
        return replace(demos, episodes=[self._states(*each) for each in enumerate(demos)])

    def _states(self, number: int, episode: Episode) -> Episode:
        steps, what = trees.length(episode.observations), f"{WHAT} of {episode.name}"
        poses = self._converted.get(number, np.zeros((steps, 0, 4))).reshape(steps, -1).astype(np.float32)
        first = np.pad(poses, [(0, 0), (0, 4 * MAX_THINGS - poses.shape[1])])
        states = map_images(
            lambda i, *_: 0 * first[:, :1] if i else first, self.observation_space, episode.observations, what
        )
        return replace(episode, observations=states)

    def check_encoder(self) -> None:
        """It has none that could differ."""

    def forward(self, observation: Tensor) -> Tensor:
        """Observation rows as states in which no thing has been found."""
        widths = map(row_width, parts(self.space))
        split = zip(self.is_image, observation.split(self.widths, dim=1), widths, strict=True)
        return torch.cat([0 * part[:, :width] if image else part for image, part, width in split], dim=1)

    @property
    def sizes(self) -> list[int]:
        """Of its memory's parts: the step, the arm's last states, each camera's own, and the tracker's."""
        return [1, DELAYS[-1] * len(self.is_seen), OWN * len(self.colour), self.tracker.width]

    def look(self, observation: Tensor, memory: Tensor, held: Tensor, in_hand: Tensor) -> Seen:
        """One step, from a `memory` that is all zeros at first. For `held` and `in_hand`, see `Tracker`."""
        rows, tracker, width = self.forward(observation), self.tracker, len(self.is_seen)
        count, past, before, beliefs = memory.split_with_sizes(self.sizes, dim=1)
        past = torch.cat([rows, torch.where(count > 0, past, rows.repeat(1, DELAYS[-1]))], dim=1)
        belief, holding = tracker.carried(tracker.read(beliefs), held, in_hand)
        looks, own = count < 2, before.reshape(-1, len(self.colour), OWN)
        if torch.jit.is_tracing() or looks.any():
            views, now = self._views(observation, past, own)
            own = torch.where(looks[..., None], now, own)
            trusted = looks & (own[..., WRONG] <= 1) & (own[..., STALE] < 0.2)
            seen = tracker(views, trusted.float(), belief, holding)
            belief = Belief(
                *(torch.where(looks[..., None], *pair) for pair in zip(seen, belief, strict=True))
            )
        rows = self.moved(rows, belief.pose * (belief.weight > 0))
        after = [
            torch.where(looks, 2.0, 1.0),
            past[:, :-width],
            own.flatten(1),
            torch.cat(list(belief), dim=2).flatten(1),
        ]
        return Seen(
            rows, torch.cat(after, dim=1), belief, torch.cat([own[..., WRONG], own[..., STALE]], dim=1)
        )

    def moved(self, rows: Tensor, changes: Tensor) -> Tensor:
        """States with (N, things, 4) `changes` added to the things' poses."""
        after = len(self.is_seen) - self.first - 4 * len(self.tracker.start)
        return rows + nn.functional.pad(changes.flatten(1), (self.first, after))

    def _views(self, observation: Tensor, past: Tensor, own: Tensor) -> tuple[list[View | None], Tensor]:
        """Each camera's view, if it is used, and the next of the cameras' (N, cameras, OWN) numbers."""
        frames = self.links(past.reshape(-1, len(self.is_seen)))
        frames = frames.view(-1, len(DELAYS), *frames.shape[1:])
        hands = frames[:, :, -self.links.arms :, :3, 3]
        step = size(hands[:, 0] - hands[:, 2]).amax(dim=1) / (FROZEN * self.tracker.length)
        images = list(compress(observation.split(self.widths, dim=1), self.is_image))
        views, states = list[View | None]([None] * len(self.colour)), list(own.unbind(1))
        for number in self.used:
            camera, shown = self.tracker.cameras[number], (self.colour[number], self.depth[number])
            pictures = torch.cat([shrunk(images[i], self.readers[i]) for i in shown if i is not None], dim=1)
            pictures = pictures if self.segmenter is None else painted(pictures, self.segmenter)
            bump, signature, before, stale = states[number].split_with_sizes([2, 1, 1, 1], dim=1)
            views[number], bump, wrong = camera(pictures, frames, bump)
            wrong = torch.where(signature > 0, (wrong + before.clamp_max(2)) / 2, wrong)  # one look may err
            now = _signature(images[shown[0]][:, ::23] / self.readers[shown[0]].white)
            states[number] = torch.cat(
                [bump, now, wrong, (stale + step).clamp_max(2) * (now == signature)], dim=1
            )
        return views, torch.stack(states, dim=1)


def fingers(table: Dataset, first: int, grippers: Sequence[int]) -> np.ndarray:
    """(steps, hands) the actions of the `grippers`, in the episode that starts at row `first`."""
    rows = np.arange(first, table.last[first] + 1)
    return table.actions[np.minimum(rows, first + max(table.acted[rows].sum() - 1, 0))][:, list(grippers)]


def _signature(pixels: Tensor) -> Tensor:
    """(N, 1) a whole number from 1 that changes with a picture, and is the same in every runtime."""
    marks = (255 * pixels).round().double()
    total = (marks * torch.arange(marks.shape[1], device=marks.device).remainder(251)).sum(
        dim=1, keepdim=True
    )
    return (total - SIGNATURES * (total / SIGNATURES).floor()).float() + 1


def _depth_of(camera: int, names: Sequence[str], sizes: Sequence[tuple[int, ...]]) -> int | None:
    """The image of one channel and of that camera's size whose name is most like the camera's."""
    words = [set(name.lower().replace(".", "_").split("_")) for name in names]
    own = [
        i for i, size in enumerate(sizes) if size == (1, *sizes[camera][1:]) and "depth" in names[i].lower()
    ]
    rivals = [i for i, size in enumerate(sizes) if size == sizes[camera] and i != camera]
    own = [i for i in own if all(len(words[i] & words[camera]) > len(words[i] & words[it]) for it in rivals)]
    return own[0] if own and sizes[camera][0] == 3 else None
