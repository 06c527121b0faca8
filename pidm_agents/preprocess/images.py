"""From observations with images to *states*, in which each image is a short vector."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from pidm_agents.data import frames
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.images import channel_axis, is_image
from pidm_agents.data.spaces import parts, row_width
from pidm_agents.data.trees import Tree
from pidm_agents.preprocess.buffers import BufferModule
from pidm_agents.preprocess.embedding_cache import cached
from pidm_agents.preprocess.encoders import THUMBNAIL, Encoder, in_colour, resize

BATCH = 32  # frames that an encoder is given at once
SAMPLE = 6000  # frames that the principal components are fitted to


class Camera(BufferModule):
    """One image of the observation, and the principal components of its embeddings."""

    mean: Tensor  # (D,)
    basis: Tensor  # (D, components). All share one scale, so that faint components stay faint.
    answer: Tensor  # the encoder's to a fixed picture, by which it is known again

    def __init__(self, space: spaces.Box, encoder: Encoder) -> None:
        super().__init__("mean", "basis", "answer")
        self.shape, self.encoder = space.shape, encoder
        self.white = 1 if (space.high == 1).all() else 255

    def pictures(self, batch: Any, what: str) -> Iterator[Tensor]:
        """A batch of frames, a few at a time, as encoders take them. Either order of channels will do."""
        batch = np.asarray(batch)
        if _layout(batch.shape[1:]) != _layout(self.shape):
            raise ValueError(
                f"{what} have shape {batch.shape[1:]} a step, but the space has images of {self.shape}; "
                "check that the data and the environment belong together"
            )
        axis = channel_axis(batch.shape[1:])
        for piece in frames.pieces(batch):
            if not -0.01 * self.white <= piece.min() <= piece.max() <= 1.01 * self.white:
                raise ValueError(
                    f"{what} hold pixels from {piece.min():g} to {piece.max():g}, but the space has 0 to "
                    f"{self.white}; give them as the environment does"
                )
            for part in torch.tensor(piece).split(BATCH):
                yield (part.movedim(axis, 1) if axis else part[:, None]).float() / self.white

    def embed(self, batch: Any, what: str) -> np.ndarray:
        """(N, D) float32."""
        embeddings = torch.cat([self.encoder(part) for part in self.pictures(batch, what)])
        if not embeddings.isfinite().all():
            raise ValueError(f"the encoder {self.encoder.name} gave NaN or infinity for {what}")
        return embeddings.numpy()

    def embed_once(self, recorded: np.ndarray, what: str) -> np.ndarray:
        """`embed`, through the cache."""
        if not self.encoder.costly:
            return self.embed(recorded, what)
        return cached(self._identity, recorded, lambda batch: self.embed(batch, what))

    def fit(self, episodes: list[tuple[np.ndarray, str]], components: int) -> None:
        """Find the principal components of each episode's frames, which come with their name."""
        every = -(-sum(len(recorded) for recorded, _ in episodes) // SAMPLE)
        sample = torch.cat([torch.tensor(self.embed_once(*episode)[::every]) for episode in episodes])
        mean = sample.mean(dim=0)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _, sizes, basis = torch.svd_lowrank(sample - mean, min(components + 16, *sample.shape), 4)
        found = basis[:, :components][:, sizes[:components] > 1e-4 * sizes[0]]
        spread = (sizes[:components].square().sum() / components / len(sample)).sqrt()
        basis = nn.functional.pad(found / spread, (0, components - found.shape[1]))
        self.keep(mean=mean, basis=basis, answer=self.answer_now)

    def project(self, embeddings: np.ndarray) -> np.ndarray:
        """(N, D) to (N, components), whose mean square is 1 in the demonstrations."""
        return ((torch.from_numpy(embeddings).to(self.mean) - self.mean) @ self.basis).cpu().numpy()

    @cached_property
    def answer_now(self) -> Tensor:
        picture = np.random.default_rng(0).random((1, *self.shape)) * self.white
        return torch.from_numpy(self.embed(picture, "a trial picture"))

    @cached_property
    def _identity(self) -> str:
        return f"{self.white} {self.encoder.identity(self.answer_now)}"


class Sight(nn.Module):
    """Every image of an observation space. `space` is the states' space, which has the same structure."""

    def __init__(self, observation_space: spaces.Space, encoder: Encoder, components: int) -> None:
        super().__init__()
        self.observation_space, self.encoder, self.components = observation_space, encoder, components
        leaves = list(parts(observation_space))
        self.cameras = nn.ModuleList([Camera(part, encoder) for part in leaves if is_image(part)])
        self.space = _state_space(observation_space, components)
        widths = [row_width(part) for part in parts(self.space)]
        self.pictured = np.repeat(list(map(is_image, leaves)), widths)  # a mask of the states' columns

    def fit(self, demos: Demonstrations) -> None:
        """Fit each camera to `demos`."""
        episodes: dict[Camera, list[tuple[np.ndarray, str]]] = {}
        for episode in demos:
            self._map(
                lambda camera, *named: episodes.setdefault(camera, []).append(named),
                episode.observations,
                f"the observations of {episode.name}",
            )
        for camera, own in episodes.items():
            camera.fit(own, self.components)

    def check_encoder(self) -> None:
        """After loading, refuse an encoder that is not the one of training."""
        for camera in cast(list[Camera], self.cameras):
            now, then = camera.answer_now, camera.answer.cpu()
            if now.shape != then.shape or (now - then).norm() > 0.01 * then.norm():
                raise ValueError(
                    f"the encoder {self.encoder.name} does not give the embeddings that this agent learned "
                    "from; pass the one of training, with the same weights, as encoder="
                )

    def states(self, batch: Tree) -> Tree:
        """A batch of observations with each image as its components."""
        return self._map(lambda c, *named: c.project(c.embed(*named)), batch, "the observations")

    def convert(self, demos: Demonstrations) -> Demonstrations:
        """`demos` as states."""

        def see(camera: Camera, recorded: np.ndarray, what: str) -> np.ndarray:
            return camera.project(camera.embed_once(recorded, what))

        episodes = [
            replace(e, observations=self._map(see, e.observations, f"the observations of {e.name}"))
            for e in demos
        ]
        return replace(demos, episodes=episodes)

    def views(self, batch: Tree) -> Tensor:
        """(N, cameras, 3, THUMBNAIL, THUMBNAIL) uint8 thumbnails, whatever the encoder."""
        views = []

        def shrink(camera: Camera, recorded: Any, what: str) -> None:
            small = [in_colour(resize(part, THUMBNAIL)) for part in camera.pictures(recorded, what)]
            views.append((255 * torch.cat(small)).round().clamp(0, 255).byte())

        self._map(shrink, batch, "the observations")
        return torch.stack(views, dim=1)

    def _map(self, function: Callable[[Camera, Any, str], Any], batch: Tree, what: str) -> Tree:
        """`batch` with ``function(camera, frames, what)`` in place of each image."""
        cameras: Iterator[Any] = iter(self.cameras)

        def visit(space: spaces.Space, value: Tree, what: str) -> Tree:
            if not has_images(space):
                return value
            if isinstance(space, spaces.Dict):
                if not (isinstance(value, Mapping) and space.spaces.keys() <= value.keys()):
                    raise ValueError(f"{what} must be a dict with the keys {list(space.spaces)}")
                return {key: visit(part, value[key], f"{what}[{key!r}]") for key, part in space.items()}
            if isinstance(space, spaces.Tuple):
                if not (isinstance(value, tuple) and len(value) == len(space)):
                    raise ValueError(f"{what} must be a tuple of {len(space)} parts")
                return tuple(visit(part, value[i], f"{what}[{i}]") for i, part in enumerate(space))
            return function(next(cameras), value, what)

        return visit(self.observation_space, batch, what)


def has_images(space: spaces.Space) -> bool:
    """Whether any part of `space` is an image."""
    return any(map(is_image, parts(space)))


def _state_space(space: spaces.Space, components: int) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _state_space(part, components)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_state_space(part, components) for part in space])
    return spaces.Box(-np.inf, np.inf, (components,)) if is_image(space) else space


def _layout(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """An image's shape as (channels, height, width)."""
    axis = channel_axis(shape)
    return None if axis is None else {0: (1, *shape), -1: (shape[-1], *shape[:2]), -3: shape}[axis]
