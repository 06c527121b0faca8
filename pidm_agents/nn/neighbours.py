"""Finding the nearest demonstrated states."""

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from pidm_agents.preprocess.buffers import BufferModule, derived

BLOCK = 512  # states, at most, that an exported search compares or skips together


class Neighbours(BufferModule):
    """A Euclidean search among states that agree with the query on the matched features.

    Matched features are stretched until any disagreement outweighs every other distance. So in a phase
    that no demonstration reached, the search runs in the demonstrated phase that is most like it.
    """

    states: Tensor  # (N, features)
    stretch: Tensor  # (features,)

    def __init__(self) -> None:
        super().__init__("states", "stretch")

    def fit(self, states: Tensor, matched: Tensor) -> None:
        """Remember `states`. `matched` marks the features that must agree."""
        stretch = torch.ones(states.shape[1])
        extent = float((states.amax(dim=0) - states.amin(dim=0)).norm()) + 1
        for feature in matched.nonzero().flatten().tolist():
            gaps = states[:, feature].unique().diff()
            stretch[feature] = 1000 * extent / float(gaps.min()) if len(gaps) else 1
        self.keep(states=states, stretch=stretch)

    def forward(self, queries: Tensor, count: int = 1) -> Tensor:
        """(N, features) to the (N, count) rows of the nearest states, nearest first."""
        if torch.jit.is_tracing():
            return self._scan(queries, min(count, int(self.states.shape[0])))
        tree, stretch = self._tree
        keys = np.zeros((queries.shape[0], tree.m))
        np.multiply(queries.numpy(force=True), stretch, out=keys[:, :-1])
        rows = tree.query(keys, list(range(1, min(count, tree.n) + 1)))[1]
        return torch.from_numpy(rows).to(queries.device)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """Between two (N, features) arrays, row by row."""
        return ((first - second) * self.stretch).square().sum(dim=1).sqrt()

    @derived
    def _tree(self) -> tuple[cKDTree, np.ndarray]:
        """The tree, and the stretch of its keys. Their last coordinate is a tiny handicap, so that of
        equally near states the latest wins, in any search."""
        states, stretch = self.states.numpy(force=True), self.stretch.double().numpy(force=True)
        extent = float(torch.from_numpy(np.ptp(states, axis=0)).norm()) + 1
        handicaps = 1e-5 * extent * np.sqrt(np.linspace(1, 0, len(states)))
        return cKDTree(np.column_stack([states * stretch, handicaps]), balanced_tree=False), stretch

    def _scan(self, queries: Tensor, count: int) -> Tensor:
        """The search in operations that ONNX has: one product with the states of the queries' phases.

        The phases' costs stay out of the product, as their size would round the distances away.
        """
        tree, stretch = self._tree
        matched, free = np.flatnonzero(stretch != 1), np.flatnonzero(stretch == 1)
        phases, phase_of = np.unique(tree.data[:, matched], axis=0, return_inverse=True)
        size = min(BLOCK, -(-tree.n // len(phases))) if len(phases) > 1 else tree.n
        members = np.split(phase_of.argsort(axis=None), np.bincount(phase_of.ravel()).cumsum()[:-1])
        blocks = np.vstack(
            [np.pad(m, (0, -len(m) % size), constant_values=-1).reshape(-1, size) for m in members]
        )
        known = tree.data[:, [*free, -1]][blocks]  # (blocks, size, free features and the handicap)
        norms = np.where(blocks < 0, 1e300, np.square(known).sum(axis=2))
        rows, norms, weights, phases = (
            torch.from_numpy(np.ascontiguousarray(array))
            for array in (
                blocks,
                norms[:, None],
                -2 * known[..., :-1].swapaxes(1, 2),
                tree.data[blocks[:, 0]][:, matched],
            )
        )
        asked, costs = queries.double(), norms
        if len(members) > 1:
            gaps = asked[:, torch.from_numpy(matched)] * torch.from_numpy(stretch[matched]) - phases[:, None]
            costs = (gaps * gaps).sum(dim=2, keepdim=True)  # (blocks, queries, 1)
            costs = costs - costs.amin(dim=0, keepdim=True)
            if count <= min(map(len, members)):  # no other phase has a chance
                used = (costs.amin(dim=(1, 2)) <= 0).nonzero().flatten()
                rows, norms, weights, costs = (x.index_select(0, used) for x in (rows, norms, weights, costs))
            costs = costs + norms
        if len(free):
            costs = costs + asked[:, torch.from_numpy(free)] @ weights
        distances = costs.transpose(0, 1).flatten(1)
        best = (
            distances.argmin(dim=1, keepdim=True) if count == 1 else distances.topk(count, 1, False).indices
        )
        return rows.flatten()[best]
