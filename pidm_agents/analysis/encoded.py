"""Demonstrations as the agents see them: each image as the principal components of its pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from pidm_agents.base.settings import Settings
from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.images import guess_image, is_image
from pidm_agents.data.inferred import observation_space_of
from pidm_agents.data.spaces import row_width, to_rows

if TYPE_CHECKING:
    from torch import Tensor

LEADING = 16  # components of an image that statistics use; the fainter ones would drown them


@dataclass(frozen=True)
class Part:
    """One array of an observation that has images, and the columns that stand for it."""

    path: str  # as in `trees.leaves`
    columns: range
    is_image: bool

    def __str__(self) -> str:
        return f"observations{self.path}" if self.path else "the images"


@dataclass(frozen=True, eq=False)
class Encoded:
    """`demos` are those `recorded`, as an agent's rows of `space`. Without images they are unchanged."""

    recorded: Demonstrations
    demos: Demonstrations
    space: spaces.Space | None
    parts: tuple[Part, ...] = ()
    thumbnails: "Tensor | None" = None  # one for each observation

    @classmethod
    def of(cls, demos: Demonstrations, space: spaces.Space | None = None) -> "Encoded":
        """Without a `space`, images are told by their shapes and values."""
        known = guess_space(demos) if space is None else space
        if not any(is_image(part) for _, part in named_parts(known)):
            return cls(demos, demos, space)
        states, state_space, thumbnails = _encode(demos, known)
        episodes = [
            replace(e, observations=to_rows(state_space, e.observations, f"the observations of {e.name}"))
            for e in states
        ]
        parts, start = [], 0
        for (path, given), (_, own) in zip(named_parts(known), named_parts(state_space), strict=True):
            parts.append(Part(path, range(start, start := start + row_width(own)), is_image(given)))
        return cls(demos, replace(demos, episodes=episodes), state_space, tuple(parts), thumbnails)

    @property
    def images(self) -> list[Part]:
        """The parts that are images."""
        return [part for part in self.parts if part.is_image]

    def components(self, first: int = 0) -> list[int]:
        """The columns that stand for images, from each one's `first` component on."""
        return [column for part in self.images for column in part.columns[first:]]

    def name(self, column: int) -> str:
        """A column as the user knows it."""
        for part in self.parts:
            if column in part.columns:
                kind = "principal component" if part.is_image else "column"
                return f"{kind} {part.columns.index(column)} of {part.path or part}"
        return f"column {column}"

    def recorded_column(self, column: int) -> int:
        """The number that `repair.end_at`, which counts pixels too, has for a column that is no component."""
        for part in (part for part in self.parts if column in part.columns):
            sizes = {path: leaf[0].size for path, leaf in trees.leaves(self.recorded[0].observations)}
            return sum(list(sizes.values())[: list(sizes).index(part.path)]) + part.columns.index(column)
        return column

    def legend(self) -> str:
        """What the columns are, where there are images."""
        spans = (
            f"{f'{part.columns[0]} to ' * (len(part.columns) > 1)}{part.columns[-1]} for "
            f"{'the principal components of ' * part.is_image}{part}"
            for part in self.parts
        )
        return f"Columns are numbered as an agent numbers them: {', '.join(spans)}."


def _encode(demos: Demonstrations, space: spaces.Space) -> tuple[Demonstrations, spaces.Space, "Tensor"]:
    """`demos` and `space` through an agent's default encoder, and the thumbnails of all observations."""
    import torch

    from pidm_agents.preprocess.encoders import Encoder
    from pidm_agents.preprocess.images import Sight

    sight = Sight(space, Encoder(None), Settings.components)
    sight.fit(demos)
    return sight.convert(demos), sight.space, torch.cat([sight.views(e.observations) for e in demos])


def guess_space(demos: Demonstrations) -> spaces.Space:
    """Images where the first frames of the episodes look like them, and otherwise unbounded numbers."""
    firsts = [trees.take(observations, slice(5)) for observations in demos.observations[:20]]
    sample = trees.map_leaves(lambda *leaves: np.concatenate(leaves), *firsts)
    return observation_space_of(sample, guess_image)


def named_parts(space: spaces.Space, path: str = "") -> Iterator[tuple[str, Any]]:
    """The spaces at the leaves, in row order, with the paths that `trees.leaves` gives their values."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from named_parts(child, f"{path}[{key!r}]")
    else:
        yield path, space
