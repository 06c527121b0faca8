"""Demonstrations as the agents see them: each image as the principal components of its pixels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.images import is_image
from pidm_agents.data.inferred import observation_space_of
from pidm_agents.data.spaces import row_width, to_rows

if TYPE_CHECKING:
    from pidm_agents.preprocess.images import ImageFeatures


@dataclass(frozen=True)
class Part:
    """One array of an observation that has several, or images, and the columns that stand for it."""

    path: str  # as in `trees.leaves`
    columns: range
    is_image: bool


@dataclass(frozen=True, eq=False)
class Encoded:
    """`demos` are the `recorded` ones as rows of `space`, or unchanged without images."""

    recorded: Demonstrations
    demos: Demonstrations
    space: spaces.Space | None
    parts: tuple[Part, ...] = ()
    features: "ImageFeatures | None" = None

    @classmethod
    def of(cls, demos: Demonstrations, space: spaces.Space | None = None) -> "Encoded":
        """Encode with the agents' default settings. Without a `space`, an array's shape marks an image."""
        known = observation_space_of(demos[0].observations) if space is None else space
        if not any(is_image(part) for _, part in named_parts(known)):
            flat = isinstance(demos[0].observations, np.ndarray)
            return cls(demos, demos, space, () if flat else _parts(known, repeat(False)))
        from pidm_agents.preprocess.encoders import Encoder
        from pidm_agents.preprocess.images import ImageFeatures
        from pidm_agents.preprocess.settings import Settings

        features = ImageFeatures(known, Encoder(None), Settings.components)
        features.fit(demos)
        episodes = [
            replace(e, observations=to_rows(features.space, e.observations, f"the observations of {e.name}"))
            for e in features.convert(demos)
        ]
        parts = _parts(features.space, features.is_image)
        return cls(demos, replace(demos, episodes=episodes), features.space, parts, features)

    @property
    def images(self) -> list[Part]:
        """The parts that are images."""
        return [part for part in self.parts if part.is_image]

    def components(self, first: int = 0) -> list[int]:
        """The columns that stand for images, from each one's `first` component on."""
        return [column for part in self.images for column in part.columns[first:]]

    def name(self, column: int) -> str:
        """The `column_name` of a state column, or which principal component of which image it is."""
        for part in self.parts:
            if column in part.columns:
                if part.is_image:
                    return f"principal component {column - part.columns[0]} of {part.path or 'the image'}"
                return column_name(self.recorded, part.path, column - part.columns[0])
        return column_name(self.recorded, "", column)

    def recorded_column(self, column: int) -> int:
        """The number of a state column in the recorded observation, with its pixels, as `end_at` takes it."""
        for part in self.parts:
            if column in part.columns:
                sizes = {path: leaf[0].size for path, leaf in trees.leaves(self.recorded[0].observations)}
                return sum(list(sizes.values())[: list(sizes).index(part.path)]) + column - part.columns[0]
        return column

    def legend(self) -> str:
        """What the columns are, where there are images."""
        spans = (
            f"{f'{part.columns[0]} to ' * (len(part.columns) > 1)}{part.columns[-1]} for "
            f"{'the principal components of ' * part.is_image}{part.path or 'the image'}"
            for part in self.parts
        )
        return f"The columns are {'; '.join(spans)}."


def column_name(demos: Demonstrations, path: str, column: int) -> str:
    """A column by its number in the recorded array at `path`, and by the log's name for it, if any."""
    if path:
        return f"column {column} of {path}"
    names = demos.observation_names
    return f"column {column} ({names[column]!r})" if column < len(names) else f"column {column}"


def action_name(demos: Demonstrations, column: int) -> str:
    """An action column by its number, and by the log's name for it, if any."""
    names = demos.action_names
    return f"column {column} ({names[column]!r})" if column < len(names) else f"column {column}"


def _parts(space: spaces.Space, images: Iterable[bool]) -> tuple[Part, ...]:
    parts, start = [], 0
    for (path, part), image in zip(named_parts(space), images, strict=False):
        parts.append(Part(path, range(start, start := start + row_width(part)), image))
    return tuple(parts)


def named_parts(space: spaces.Space, path: str = "") -> Iterator[tuple[str, Any]]:
    """The spaces at the leaves, in row order, with the paths that `trees.leaves` gives their values."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from named_parts(child, f"{path}[{key!r}]")
    else:
        yield path, space
