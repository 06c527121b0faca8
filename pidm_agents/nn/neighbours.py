"""Finding the nearest demonstrated states."""

from functools import cached_property

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn import functional

from pidm_agents.base.buffers import BufferModule, derived

SMALL, MAX_PHASES = 50_000, 256  # a phase's numbers, and phases, that are searched without the tree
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
        search = self._search
        count = min(count, len(search.keys))
        if torch.jit.is_tracing():
            return search.traced(queries, count)
        return torch.from_numpy(search(queries.numpy(force=True), count)).to(queries.device)

    def others(self, rows: Tensor, count: int) -> Tensor:
        """The (N, count) nearest to each of the remembered `rows` but itself, unless there is no other."""
        found = self(self.states[rows], count + 1)
        order = (found == rows[:, None]).int().argsort(dim=1, stable=True)
        return found.gather(1, order)[:, : max(found.shape[1] - 1, 1)]

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """Between two (N, features) arrays, row by row."""
        return ((first - second) * self.stretch).square().sum(dim=1).sqrt()

    @derived
    def _search(self) -> "Search":
        return Search(self.states.numpy(force=True), self.stretch.numpy(force=True).astype(float))


class Search:
    """One search in three forms: a k-d tree, and a product with a phase's states in NumPy and for ONNX.

    A key is a stretched state and a tiny handicap, so that of equally near states the latest wins in each.
    """

    def __init__(self, states: np.ndarray, stretch: np.ndarray) -> None:
        extent = float(torch.from_numpy(np.ptp(states, axis=0)).norm()) + 1
        self.keys = np.column_stack(
            [states * stretch, 1e-5 * extent * np.sqrt(np.linspace(1, 0, len(states)))]
        )
        self.stretch, self.matched = stretch, np.flatnonzero(stretch != 1)
        self.free = np.append(np.flatnonzero(stretch == 1), len(stretch))  # and the handicap

    def __call__(self, queries: np.ndarray, count: int) -> np.ndarray:
        keys = np.zeros((len(queries), self.keys.shape[1]))
        np.multiply(queries, self.stretch, out=keys[:, :-1])
        # Calling the tree costs more than comparing one query with some thousands of states.
        if len(keys) == count == 1 and (phase := self.small_phases.get(keys.take(self.matched).tobytes())):
            keys[0, -1] = 1
            return phase[0].take((keys.take(self.free, axis=1) @ phase[1]).argmin(axis=1, keepdims=True))
        return self.tree.query(keys, count)[1].reshape(len(keys), count)

    @cached_property
    def tree(self) -> cKDTree:
        return cKDTree(self.keys, balanced_tree=False)

    @cached_property
    def phases(self) -> list[np.ndarray]:
        """The rows that have each combination of the matched features."""
        phase_of = np.unique(self.keys[:, self.matched], axis=0, return_inverse=True)[1].ravel()
        return np.split(phase_of.argsort(), np.bincount(phase_of).cumsum()[:-1])

    @cached_property
    def small_phases(self) -> dict[bytes, tuple[np.ndarray, np.ndarray]]:
        small = (rows for rows in self.phases[:MAX_PHASES] if len(rows) * len(self.free) <= SMALL)
        return {self.keys[rows[0], self.matched].tobytes(): (rows, self.weights(rows)) for rows in small}

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Times a query's free features and a 1, these rank `rows` as their distances do, and a row -1 last.

        The matched features stay out of it, as their size would round the distances away.
        """
        known = self.keys[rows][..., self.free]
        norms = np.where(rows < 0, 1e300, np.square(known).sum(axis=-1))
        return np.concatenate([-2 * known[..., :-1], norms[..., None]], axis=-1).swapaxes(-1, -2).copy()

    def traced(self, queries: Tensor, count: int) -> Tensor:
        """The phases are cut into blocks of one size, and only the nearest phases' blocks are searched."""
        phases, asked = self.phases, functional.pad(queries, (0, 1), value=1.0).double()
        free = asked.index_select(1, torch.from_numpy(self.free))
        if len(phases) == 1:
            costs = free @ torch.from_numpy(self.weights(np.arange(len(self.keys))))
            return costs.topk(count, dim=1, largest=False).indices
        size = min(BLOCK, -(-len(self.keys) // len(phases)))
        padded = (np.pad(rows, (0, -len(rows) % size), constant_values=-1) for rows in phases)
        blocks = np.concatenate(list(padded)).reshape(-1, size)
        rows, weights, matched, stretch, keys = map(
            torch.from_numpy,
            (
                blocks,
                self.weights(blocks),
                self.matched,
                self.stretch[self.matched],
                self.keys[blocks[:, :1]][..., self.matched],
            ),
        )
        gaps = asked.index_select(1, matched) * stretch - keys
        mismatch = (gaps * gaps).sum(dim=2, keepdim=True)  # (blocks, queries, 1)
        mismatch = mismatch - mismatch.amin(dim=0, keepdim=True)
        if count <= min(map(len, phases)):  # no other phase has a chance
            used = (mismatch.amin(dim=(1, 2)) <= 0).nonzero().reshape(-1)
            rows, weights, mismatch = (x.index_select(0, used) for x in (rows, weights, mismatch))
        costs = (free @ weights + mismatch).transpose(0, 1).flatten(1)
        return rows.reshape(-1)[costs.topk(count, dim=1, largest=False).indices]
