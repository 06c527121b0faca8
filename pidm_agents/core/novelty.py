"""How far an observation is from the demonstrations, on a scale where 1 is the edge of what they cover."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from pidm_agents.data.columns import Columns
from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.geometry.rotations import axes, quaternions
from pidm_agents.geometry.syntax import WIDTHS, Angle, Point
from pidm_agents.preprocess.buffers import BufferModule, derived

MAX_STATES, MAX_NUMBERS = 8192, 2**20  # that are kept for the search
TRIED = 1500  # states that calibrate it
QUANTILE = 0.995  # of their distances to other episodes
MARGIN, FEW = 1.2, 2.0  # the radius is that quantile times MARGIN + FEW / sqrt(episodes)
STRETCH = 0.03  # of a lone episode, on each side of a state, that is left out in place of an episode
PIECE = 0.25  # of the usual length: a shorter episode, such as a correction, does not calibrate
SMALLEST = 0.1  # radius, in standard deviations
CONTACT = 0.15  # of the hand's path: two points this far apart count as half close
SEARCHED = ("states", "origins")  # the buffers that hold demonstrated states


class Novelty(BufferModule):
    """The larger of two measures on rows of states.

    One is the distance to the nearest demonstrated state, over the `radius` within which demonstrations find
    each other. The other is how far any one column lies outside its range, over that column's `allowance`.
    """

    low: Tensor  # (columns,) the demonstrated range
    high: Tensor
    allowance: Tensor  # infinite for a column of which nothing is known
    # The search's coordinates are plain columns or one-hot ids, then angles, then the closeness of points:
    source: Tensor
    category: Tensor  # NaN for a plain column
    angles: Tensor  # (angles, 6): the kind, the period and the columns
    pairs: Tensor  # (pairs, 2, axes) columns
    contact: Tensor
    centre: Tensor
    scale: Tensor
    radius: Tensor
    states: Tensor  # (kept, coordinates)
    origins: Tensor  # (kept, 2): the episode and the step

    def __init__(self) -> None:
        ranges, coordinates = ("low", "high", "allowance"), ("source", "category", "angles", "pairs")
        super().__init__(*ranges, *coordinates, "contact", "centre", "scale", "radius", *SEARCHED)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The (N,) novelty, each column's part in it or 0 if not at fault, and the nearest kept states."""
        outside = torch.maximum(self.low - rows, rows - self.high).clamp_min(0) / self.allowance
        novelty, faults = outside.amax(dim=1), outside * (outside > 1)
        if not self.searches:
            return novelty, faults, None
        asked = self.coordinates(rows).clamp(-1e9, 1e9)
        # A wild column would pick the state that is most extreme in it, and so put the blame on others.
        near = torch.minimum(torch.maximum(asked, self._box[0]), self._box[1])
        nearest = torch.addmm(self._norms, near, self._weights).argmin(dim=1)
        squares = ((asked - self.states.index_select(0, nearest)) / self.radius).square()
        distance, shares = squares.sum(dim=1, keepdim=True).sqrt(), (squares @ self._owners).sqrt()
        blamed = (distance > 1) & (2 * shares >= shares.amax(dim=1, keepdim=True))
        return torch.maximum(novelty, distance[:, 0]), torch.maximum(faults, shares * blamed), nearest

    def coordinates(self, rows: Tensor) -> Tensor:
        """What the search compares."""
        return (torch.cat(self._unscaled(rows), dim=1) - self.centre) / self.scale

    def _unscaled(self, rows: Tensor) -> list[Tensor]:
        plain = rows.index_select(1, self.source)
        if self.source.numel():  # the exporter takes empty buffers of two types for the same one
            plain = torch.where(self.category.isnan(), plain, (plain == self.category).float())
        parts = [plain]
        for angle in self._angles:
            turned = axes(quaternions(angle, rows))
            parts.append(turned[:, 0, :2] if angle.kind == "angle" else turned[:, :2].flatten(1))
        if self.pairs.numel():
            gaps = rows[:, self.pairs[:, 0]] - rows[:, self.pairs[:, 1]]
            parts.append(self.contact / (self.contact + torch.linalg.vector_norm(gaps, dim=2)))
        return parts

    @derived
    def searches(self) -> bool:
        """Whether it holds states. If not, it judges by the ranges alone."""
        return bool(self.states.numel())

    @derived
    def _angles(self) -> list[Angle]:
        listed = [(list(WIDTHS)[int(kind)], period, rest) for kind, period, *rest in self.angles.tolist()]
        return [Angle(tuple(map(int, rest[: WIDTHS[kind]])), kind, period) for kind, period, rest in listed]

    @derived
    def _owners(self) -> Tensor:
        """(coordinates, columns): 1 where the one is made of the other."""
        made_of = [[column] for column in self.source.tolist()]
        made_of += [[*a.columns] for a in self._angles for _ in range(2 if a.kind == "angle" else 6)]
        made_of += [[*first, *second] for first, second in self.pairs.tolist()]
        owners = np.zeros((len(made_of), len(self.low)), np.float32)
        for row, columns in zip(owners, made_of, strict=True):
            row[columns] = 1
        return torch.from_numpy(owners).to(self.low.device)

    @derived
    def _box(self) -> tuple[Tensor, Tensor]:
        return self.states.amin(dim=0) - self.radius, self.states.amax(dim=0) + self.radius

    @derived
    def _norms(self) -> Tensor:
        return self.states.square().sum(dim=1)

    @derived
    def _weights(self) -> Tensor:
        return -2 * self.states.T.contiguous()

    def fit(
        self,
        dataset: Dataset,
        *,
        is_id: np.ndarray,
        is_component: np.ndarray,
        ignore: Sequence[int],
        angles: Sequence[Angle],
        points: Sequence[Point],
    ) -> None:
        """With `points`, the search compares only how close they are to each other, wherever they lie."""
        rows, columns = dataset.observations, Columns.of(dataset, is_id)
        firsts, episode = np.unique(dataset.first, return_inverse=True)
        low, high = rows.min(axis=0).astype(float), rows.max(axis=0).astype(float)
        size, lengths = np.maximum(-low, high), dataset.last - dataset.first + 1
        whole = lengths >= PIECE * np.median(lengths)
        episodes = int(whole[firsts].sum())
        still = _resting_spread(
            rows[whole],
            lengths[firsts][whole[firsts]],
            size,
            (high - low)[columns.continuous & ~is_component],
        )
        allowance = np.where(columns.constant, 0.1 * np.maximum(size, 1), np.maximum(high - low, 4 * still))
        allowance *= min(1 + 4 / episodes, 3)
        used = ~columns.constant | is_id | is_component
        used[list(ignore)] = False
        for angle in angles:
            own, turn = list(angle.columns), angle.period if angle.kind == "angle" else math.tau
            allowance[own], used[own] = np.maximum(allowance[own], 2 * turn), False
        angles = [angle for angle in angles if not {*angle.columns} <= {*ignore}]
        pairs, contact = [], 0.0
        if present := [list(point.columns) for point in points if rows[:, point.columns].any()]:
            scene = np.linalg.norm(high[present].max(axis=0) - low[present].min(axis=0))
            allowance = np.maximum(allowance, 3 * scene)
            pairs, contact = list(combinations(present, 2)), float(np.linalg.norm((high - low)[present[0]]))
            used, angles = np.isin(range(len(used)), present[0]) & (not pairs), []
        self.keep(low=low, high=high, allowance=np.where(is_component, np.inf, allowance))
        entries = [
            (c, i) for c in np.flatnonzero(used) for i in (np.unique(rows[:, c]) if is_id[c] else [np.nan])
        ]
        source, category = np.array(entries).reshape(-1, 2).T
        source = source.astype(int)
        listed = [[list(WIDTHS).index(a.kind), a.period, *(a.columns * 4)[:4]] for a in angles]
        self.keep(
            source=source,
            category=category.astype(float),
            angles=np.array(listed),
            pairs=np.array(pairs, int),
        )
        self.keep(contact=np.array([CONTACT * contact + 1e-12]))

        if not (width := len(source) + 6 * len(angles) + len(pairs)):
            return
        count = min(len(rows), MAX_STATES, MAX_NUMBERS // width)
        kept = np.linspace(0, len(rows) - 1, count).round().astype(int)
        parts = [part.double().numpy() for part in self._unscaled(torch.from_numpy(rows[kept]))]
        # An id or a flag that differs counts as two standard deviations.
        smooth, span = columns.continuous[source], (high - low)[source]
        spread = np.where(smooth, np.max([parts[0].std(axis=0), span / 20, still[source]], axis=0), span / 2)
        scales = [np.where(is_component[source], 1, np.where(is_id[source], 0.5, spread))]
        scales += [np.full(p.shape[1], max(p.var(axis=0).sum() ** 0.5, 1e-2)) for p in parts[1:]]
        self.keep(centre=np.hstack(parts).mean(axis=0), scale=np.hstack(scales))
        states = self.coordinates(torch.from_numpy(rows[kept]))
        origins = np.column_stack([episode[kept], kept - dataset.first[kept]])
        gradual = np.pad(smooth, (0, states.shape[1] - len(source)), constant_values=True)
        radius = _radius(states[whole[kept]], origins[whole[kept]], gradual)
        if episodes == 1:  # the more columns, the more ways to differ that one path does not show
            radius *= max((smooth & ~is_component[source]).sum() / 2, 1) ** 0.25
        self.keep(states=states, origins=origins, radius=np.array([radius]))


def _resting_spread(rows: np.ndarray, lengths: np.ndarray, size: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The least spread of each column that hardly moves in an episode, as an idle joint; 0 for the others.

    It may rest elsewhere next time. Few episodes cannot show how far, so `size` and all `spans` suggest it.
    """
    firsts = lengths.cumsum() - lengths
    moves = np.median(np.maximum.reduceat(rows, firsts) - np.minimum.reduceat(rows, firsts), axis=0)
    guess = np.minimum(size / 5, np.quantile(spans, 0.75) / 4 if len(spans) else 0)
    return ((moves < size / 10) | (len(firsts) == 1)) * guess / len(firsts) ** 0.5


def _radius(states: Tensor, origins: np.ndarray, gradual: np.ndarray) -> float:
    """The distance within which nearly every state has one of another episode, with a margin for few.

    A lone episode has no other, so distant stretches of it stand in, on the `gradual` coordinates.
    """
    episode, step = torch.from_numpy(origins).T
    count, smooth = len(episode.unique()), states[:, gradual]
    states, distances = smooth if count == 1 else states, []
    for tried in torch.from_numpy(spread_out(np.arange(len(states)), TRIED)).split(256):
        own = episode[tried, None] == episode
        if count == 1:
            own = (step[tried, None] - step).abs() <= STRETCH * step.max()
        distances.append(torch.cdist(states[tried], states).masked_fill_(own, math.inf).amin(dim=1))
    usual = float(torch.cat(distances).nan_to_num(posinf=0).quantile(QUANTILE))
    # Episodes that repeat each other exactly still leave the gaps between their steps.
    gaps = smooth.diff(dim=0).norm(dim=1)[episode.diff() == 0]
    return max(
        usual * (MARGIN + FEW / max(count, 2) ** 0.5), float(gaps.quantile(0.9)) if len(gaps) else 0, SMALLEST
    )
