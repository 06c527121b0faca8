"""From observation rows to the features that networks and neighbour searches read."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from pidm_agents.data.columns import Columns
from pidm_agents.data.spaces import categories
from pidm_agents.data.table import Table
from pidm_agents.nn.fitted import Fitted


class Features(Fitted):
    """Selects columns, makes ids one-hot, and scales. Each buffer has one entry a feature."""

    source: Tensor  # the observation column that it comes from
    one_hot: Tensor  # whether it is 1 where that column equals `category`, else 0
    category: Tensor
    centre: Tensor
    scale: Tensor
    continuous: Tensor  # takes many values, and is not matched on
    moving: Tensor  # changes within an episode
    matched: Tensor  # neighbours must agree on it

    def __init__(self) -> None:
        super().__init__(
            "source", "one_hot", "category", "centre", "scale", "continuous", "moving", "matched"
        )

    @classmethod
    def fit(
        cls,
        table: Table,
        space: spaces.Space,
        columns: Columns,
        *,
        standardize: bool,
        ignore: tuple[int, ...],
        match_on: tuple[int, ...],
    ) -> "Features":
        """Choose the features for the observations in `table`."""
        first, count = categories(space)
        wanted = [column for column in range(len(first)) if column not in ignore]
        if not wanted:
            raise ValueError("ignore leaves no observation column; keep at least one")
        # A constant column says nothing and would be far out of range if it ever changed.
        kept = [c for c in wanted if not (standardize and columns.constant[c])] or wanted[:1]
        entries: list[tuple[int, int]] = []
        for column in kept:
            seen = np.unique(table.observations[:, column]).astype(int).tolist() if count[column] else [0]
            entries += [(column, category) for category in seen]
        source, category = np.array(entries).T
        one_hot, matched = count[source] > 0, np.isin(source, match_on)
        centre, scale = np.zeros(len(source)), np.ones(len(source))
        for i in np.flatnonzero(~one_hot) if standardize else ():
            values = table.observations[:, source[i]].astype(float)
            # A rare flag has a tiny standard deviation, so flags go by their range.
            spread = values.std() if columns.continuous[source[i]] else np.ptp(values) / 2
            centre[i], scale[i] = values.mean(), 1 if columns.constant[source[i]] else spread
        features = cls()
        features.keep(
            source=source, one_hot=one_hot, category=category.astype(float), centre=centre, scale=scale
        )
        features.keep(
            continuous=columns.continuous[source] & ~matched, moving=columns.moving[source], matched=matched
        )
        return features

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.source)

    def forward(self, rows: Tensor) -> Tensor:
        """(N, observation width) to (N, width)."""
        values = rows.index_select(1, self.source)
        return (
            torch.where(self.one_hot, (values == self.category).float(), values) - self.centre
        ) / self.scale

    def restore(self, features: Tensor, rows: Tensor) -> Tensor:
        """`rows` with each column that has features set to the value that they stand for."""
        rows, plain = rows.clone(), ~self.one_hot
        rows[:, self.source[plain]] = (features * self.scale + self.centre)[:, plain]
        for column in self.source[self.one_hot].unique():
            own = self.source == column
            rows[:, column] = self.category[own][features[:, own].argmax(dim=1)]
        return rows

    def jitter(self, features: Tensor, amount: float) -> Tensor:
        """Add training noise to the continuous features."""
        return features + torch.randn_like(features) * (amount * self.continuous) if amount else features
