"""Finding the nearest demonstrated states."""

from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from pidm_agents.preprocess.buffers import BufferModule


class Neighbours(BufferModule):
    """A Euclidean search among states that agree with the query on the matched features.

    Matched features are stretched until any disagreement outweighs every other distance. So in a phase
    that no demonstration reached, the search runs in the demonstrated phase that is most like it.
    """

    states: Tensor  # (N, features)
    stretch: Tensor  # (features,)

    def __init__(self) -> None:
        super().__init__("states", "stretch")
        self._tree: cKDTree | None = None

    def fit(self, states: Tensor, matched: Tensor) -> None:
        """Remember `states`. `matched` marks the features that must agree."""
        stretch = torch.ones(states.shape[1])
        extent = float((states.amax(dim=0) - states.amin(dim=0)).norm()) + 1
        for feature in matched.nonzero().flatten().tolist():
            gaps = states[:, feature].unique().diff()
            stretch[feature] = 1000 * extent / float(gaps.min()) if len(gaps) else 1
        self.keep(states=states, stretch=stretch)

    def keep(self, **arrays: Any) -> None:
        super().keep(**arrays)
        self._tree = None

    def forward(self, queries: Tensor, count: int = 1) -> Tensor:
        """(N, features) to the (N, count) rows of the nearest states, nearest first."""
        count = min(count, self.states.shape[0])
        if torch.onnx.is_in_onnx_export():  # no tree there: compare with every state
            asked, known = (x.double() * self.stretch.double() for x in (queries, self.states))
            distances = torch.tensor(self._handicaps() ** 2)[None]
            for i in range(len(self.stretch)):
                # The zero makes each feature wait for the last, or a runtime holds all their gaps at once.
                gaps = asked[:, i : i + 1] + 0 * distances[:, :1] - known[:, i]
                distances = distances + gaps * gaps
            return distances.topk(count, dim=1, largest=False).indices
        if self._tree is None:
            self._tree = cKDTree(self._keys(self.states, self._handicaps()), balanced_tree=False)
        _, rows = self._tree.query(self._keys(queries, 0), count)
        return torch.from_numpy(rows.reshape(len(queries), count)).to(queries.device)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """Between two (N, features) arrays, row by row."""
        return ((first - second) * self.stretch).square().sum(dim=1).sqrt()

    def _handicaps(self) -> np.ndarray:
        """A tiny further coordinate, so that of equally near states the latest wins, in any search."""
        extent = float((self.states.amax(dim=0) - self.states.amin(dim=0)).norm()) + 1
        return 1e-5 * extent * np.sqrt(np.linspace(1, 0, len(self.states)))

    def _keys(self, states: Tensor, handicaps: np.ndarray | float) -> np.ndarray:
        keys = np.empty((len(states), states.shape[1] + 1))
        keys[:, :-1], keys[:, -1] = states.detach().cpu().numpy(), handicaps
        keys[:, :-1] *= self.stretch.cpu().numpy()
        return keys
