"""From observation rows to the features that networks and neighbour searches read."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.data.columns import Columns
from pidm_agents.data.dataset import MAX_COLUMNS, Dataset
from pidm_agents.data.spaces import categories

MASKS = ("continuous", "moving", "matched")


class Features(BufferModule):
    """Selects columns, makes ids one-hot, and scales. A history's columns follow, only scaled."""

    source: Tensor  # the observation column that it comes from
    one_hot: Tensor  # whether it is 1 where that column equals `category`, else 0
    category: Tensor
    centre: Tensor
    scale: Tensor
    past_centre: Tensor  # of a history's columns
    past_scale: Tensor
    # Masks over all features, a history's included:
    continuous: Tensor  # takes many values, and is not matched on
    moving: Tensor  # changes within an episode
    matched: Tensor  # neighbours must agree on it

    def __init__(self) -> None:
        super().__init__("source", "one_hot", "category", "centre", "scale", "past_centre", "past_scale")
        for name in MASKS:
            self.register_buffer(name, torch.empty(0))
        self.is_component = torch.tensor(False)  # a mask of the images' components, which only training needs

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        space: spaces.Space,
        columns: Columns,
        *,
        standardize: bool,
        ignore: tuple[int, ...],
        match_on: tuple[int, ...],
        growing: bool,
        is_component: np.ndarray,
    ) -> "Features":
        """Choose the features for `dataset`. If it is `growing`, later rows may vary where these do not.

        `is_component` marks the columns that stand for images, which are scaled already.
        """
        first, count = categories(space)
        wanted = [column for column in range(len(first)) if column not in ignore]
        if not wanted:
            raise ValueError("ignore leaves no observation column; keep at least one")
        # A constant column says nothing and would be far out of range if it ever changed.
        kept = [c for c in wanted if growing or not (standardize and columns.constant[c])] or wanted[:1]
        entries: list[tuple[int, int]] = []
        for column in kept:
            seen = np.unique(dataset.observations[:, column]).astype(int).tolist() if count[column] else [0]
            if growing and 0 < count[column] <= MAX_COLUMNS:
                seen = list(range(first[column], first[column] + count[column]))
            entries += [(column, category) for category in seen]
        source, category = np.array(entries).T
        one_hot, matched = count[source] > 0, np.isin(source, match_on)
        centre, scale = np.zeros(len(source)), np.ones(len(source))
        for i in np.flatnonzero(~one_hot & ~is_component[source]) if standardize else ():
            values = dataset.observations[:, source[i]].astype(float)
            # A rare flag has a tiny standard deviation, so flags go by their range.
            spread = values.std() if columns.continuous[source[i]] else np.ptp(values) / 2
            centre[i], scale[i] = (
                values.mean(),
                max(abs(values[0]), 1) if columns.constant[source[i]] else spread,
            )
        features = cls()
        features.is_component = torch.from_numpy(is_component[source])
        features.keep(
            source=source, one_hot=one_hot, category=category.astype(float), centre=centre, scale=scale
        )
        features.keep(
            continuous=columns.continuous[source] & ~matched, moving=columns.moving[source], matched=matched
        )
        return features

    def add_history(self, columns: np.ndarray, spread: np.ndarray | None = None) -> None:
        """Take in the (N, width) columns of a history, which end every row from now on.

        They are scaled by `spread`, or else by their own.
        """
        spread = columns.std(axis=0) if spread is None else spread
        # The floor keeps a column that the demonstrator hardly varied from swamping the others later.
        self.keep(past_centre=columns.mean(axis=0), past_scale=np.maximum(spread, 0.1))
        padding = torch.zeros(columns.shape[1], dtype=torch.bool)
        self.keep(**{name: torch.cat([self.get_buffer(name), padding]) for name in MASKS})

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.moving)

    @derived
    def past(self) -> int:
        """How many of the features, the last ones, are a history's."""
        return len(self.past_scale)

    @derived
    def has_ids(self) -> bool:
        """Whether any feature is one-hot."""
        return bool(self.one_hot.any())

    def without_past(self, change: Tensor) -> Tensor:
        """A change of features with a history's at zero. A future holds none: they would show the action."""
        return functional.pad(change[:, : -self.past], (0, self.past)) if self.past else change

    def present(self, rows: Tensor) -> Tensor:
        """The features of the observation itself."""
        values = rows.index_select(1, self.source)
        if self.has_ids:
            values = torch.where(self.one_hot, (values == self.category).float(), values)
        return (values - self.centre) / self.scale

    def forward(self, rows: Tensor) -> Tensor:
        """(N, row width) to (N, width)."""
        if not self.past:
            return self.present(rows)
        return torch.cat(
            [self.present(rows), (rows[:, -self.past :] - self.past_centre) / self.past_scale], 1
        )

    def restore(self, features: Tensor, rows: Tensor) -> Tensor:
        """`rows` with each column that has features set to the value that they stand for."""
        rows, plain, features = rows.clone(), ~self.one_hot, features[:, : len(self.source)]
        rows[:, self.source[plain]] = (features * self.scale + self.centre)[:, plain]
        for column in self.source[self.one_hot].unique():
            own = self.source == column
            rows[:, column] = self.category[own][features[:, own].argmax(dim=1)]
        return rows

    def noise(self, settings: Any) -> Callable[[Tensor], Tensor]:
        """A function that adds the training noise of `NetworkSettings` to the continuous features."""
        sizes, width = (
            torch.where(self.is_component, settings.image_jitter, settings.jitter),
            len(self.source),
        )
        if not sizes.any():
            return lambda features: features
        sizes = sizes.to(self.scale) * self.continuous[:width]

        def add_noise(features: Tensor) -> Tensor:
            noise = torch.randn(len(features), width, device=features.device).mul_(sizes)
            return features + (functional.pad(noise, (0, self.past)) if self.past else noise)

        return add_noise
