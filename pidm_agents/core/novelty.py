"""How far an observation is from the demonstrations, on a scale where 1 is the edge of what they cover."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.core.near_copies import near_copies
from pidm_agents.data.columns import Columns
from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.rotations import axes, quaternions
from pidm_agents.scene.syntax import WIDTHS, Angle, Point

MAX_STATES, MAX_NUMBERS = 8192, 2**20  # that are kept for the search
CALIBRATION_STATES = 1500  # whose distances to other episodes set the radius
QUANTILE = 0.995  # of those distances
MARGIN, FEW_EPISODES_MARGIN = 1.2, 2.0  # the radius is that quantile times the first + the second / √episodes
HELD_OUT = 0.03  # the share of a lone episode, on each side of a state, that counts as that state's episode
MIN_LENGTH = 0.25  # of the usual length: a shorter episode, such as a correction, does not set the radius
MIN_RADIUS = 0.1  # standard deviations
CONTACT = 0.15  # of the hand's range: two points this far apart have a closeness of 0.5
PLACED = 0.1  # of the things' range: how far one may lie from where it did, if the policy cannot follow it
PAST_LIMITS = 0.1  # of the range between a joint's limits: how far outside them it is novel
SEARCHED = ("states", "origins")  # the buffers that hold demonstrated states


class Novelty(BufferModule):
    """The larger of two measures on rows of states.

    One is the distance to the nearest demonstrated state, over the `radius` within which demonstrations find
    each other. The other is how far any one column lies outside its range, over that column's `allowance`.
    """

    low: Tensor  # (columns,) the demonstrated range
    high: Tensor
    allowance: Tensor  # the distance outside that range at which novelty is 1; infinite where unknown
    # The search's coordinates are plain columns or one-hot ids, then angles, then the closeness of points:
    source: Tensor  # the column of each plain or one-hot coordinate
    category: Tensor  # NaN for a plain column
    angles: Tensor  # (angles, 6): the kind, the period and the columns
    pairs: Tensor  # (pairs, 2, axes) columns
    contact: Tensor  # (1,) the distance at which closeness is 0.5
    centre: Tensor  # (coordinates,)
    scale: Tensor
    radius: Tensor  # (1,) the distance, in scaled coordinates, at which novelty is 1
    states: Tensor  # (kept, coordinates)
    origins: Tensor  # (kept, 2): the episode and the step
    kinematics: Kinematics | None  # a robot's, whose hands' columns follow a state's in `pairs`

    def __init__(self) -> None:
        ranges, coordinates = ("low", "high", "allowance"), ("source", "category", "angles", "pairs")
        super().__init__(*ranges, *coordinates, "contact", "centre", "scale", "radius", *SEARCHED)
        self.kinematics = None

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """(N,) novelty, (N, columns) shares of it, 0 unless at fault, and (N,) nearest kept states."""
        outside = self.outside(rows)
        novelty, faults = outside.amax(dim=1), outside * (outside > 1)
        if not self.searches:
            return novelty, faults, None
        queries = self.coordinates(rows).clamp(-1e9, 1e9)
        if self.kinematics and self.pairs.numel():  # within a robot's reach, things may lie further apart
            queries = torch.maximum(queries, self._least)
        # Unclamped, an outlying column would pick the state most extreme in it, and others would be blamed.
        near = torch.minimum(torch.maximum(queries, self._box[0]), self._box[1])
        nearest = torch.addmm(self._norms, near, self._weights).argmin(dim=1)
        squares = ((queries - self.states.index_select(0, nearest)) / self.radius).square()
        distance, shares = squares.sum(dim=1, keepdim=True).sqrt(), (squares @ self._source_columns).sqrt()
        blamed = (distance > 1) & (2 * shares >= shares.amax(dim=1, keepdim=True))
        return torch.maximum(novelty, distance[:, 0]), torch.maximum(faults, shares * blamed), nearest

    def outside(self, rows: Tensor) -> Tensor:
        """(N, columns): how far each column lies outside its range, over its `allowance`."""
        return torch.maximum(self.low - rows, rows - self.high).clamp_min(0) / self.allowance

    def coordinates(self, rows: Tensor) -> Tensor:
        """(N, columns) rows as the (N, coordinates) that the search compares."""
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
            rows = rows if self.kinematics is None else self.kinematics.extend(rows)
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
    def _source_columns(self) -> Tensor:
        """(coordinates, columns): 1 where a coordinate is computed from a column."""
        made_of = [[column] for column in self.source.tolist()]
        made_of += [[*a.columns] for a in self._angles for _ in range(2 if a.kind == "angle" else 6)]
        made_of += [[*first, *second] for first, second in self.pairs.tolist()]
        sources = np.zeros((len(made_of), len(self.low)), np.float32)
        for row, columns in zip(sources, made_of, strict=True):
            row[[column for column in columns if column < len(row)]] = 1
        return torch.from_numpy(sources).to(self.low.device)

    @derived
    def _box(self) -> tuple[Tensor, Tensor]:
        return self.states.amin(dim=0) - self.radius, self.states.amax(dim=0) + self.radius

    @derived
    def _least(self) -> Tensor:
        return self.states.amin(dim=0)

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
        placed: Sequence[Point] = (),
    ) -> None:
        """With `points`, the search compares only how close they are to each other, wherever they lie.

        The `placed` things must lie about where they did.
        """
        rows, columns = dataset.observations, Columns.of(dataset, is_id)
        firsts, episode = np.unique(dataset.first, return_inverse=True)
        low, high = rows.min(axis=0).astype(float), rows.max(axis=0).astype(float)
        size, lengths = np.maximum(-low, high), dataset.last - dataset.first + 1
        calibrates = lengths >= MIN_LENGTH * np.median(lengths)
        if (measured := (columns.continuous | is_component) & (high > low)).any():
            spread = np.where(is_component, 1, rows.std(axis=0, dtype=float))
            calibrates &= ~near_copies(rows[:, measured], firsts, spread[measured])[episode]
        episodes = int(calibrates[firsts].sum())
        resting = _resting_spread(
            rows[calibrates],
            lengths[firsts][calibrates[firsts]],
            size,
            (high - low)[columns.continuous & ~is_component],
        )
        allowance = np.where(columns.constant, 0.1 * np.maximum(size, 1), np.maximum(high - low, 4 * resting))
        allowance *= min(1 + 4 / episodes, 3)
        used = ~columns.constant | is_id | is_component
        used[list(ignore)] = False
        for angle in angles:
            own, turn = list(angle.columns), angle.period if angle.kind == "angle" else math.tau
            allowance[own], used[own] = np.maximum(allowance[own], 2 * turn), False
        angles = [angle for angle in angles if not {*angle.columns} <= {*ignore}]
        pairs, contact = [], 0.0
        extended = self.kinematics.extended(rows) if self.kinematics and points else rows
        if present := [list(point.columns) for point in points if extended[:, point.columns].any()]:
            places = extended[:, present].astype(float)
            allowance = np.maximum(allowance, 3 * np.linalg.norm(np.ptp(places, axis=(0, 1))))
            pairs, contact = (
                list(combinations(present, 2)),
                float(np.linalg.norm(np.ptp(places[:, 0], axis=0))),
            )
            used, angles = np.isin(range(len(used)), present[0]) & (not pairs), []
            if self.kinematics and pairs:
                low, high, allowance = _for_robot(self.kinematics, rows, present, allowance)
        in_place = [column for point in placed for column in point.columns if column not in ignore]
        used[in_place] = True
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
        spread = np.where(
            smooth, np.max([parts[0].std(axis=0), span / 20, resting[source]], axis=0), span / 2
        )
        spread[span == 0] = np.inf  # a placed thing that never moved gets its scale below
        scales = [np.where(is_component[source], 1, np.where(is_id[source], 0.5, spread))]
        scales += [np.full(p.shape[1], max(p.var(axis=0).sum() ** 0.5, 1e-2)) for p in parts[1:]]
        self.keep(centre=np.hstack(parts).mean(axis=0), scale=np.hstack(scales))
        states = self.coordinates(torch.from_numpy(rows[kept]))
        origins = np.column_stack([episode[kept], kept - dataset.first[kept]])
        continuous = np.pad(smooth, (0, states.shape[1] - len(source)), constant_values=True)
        radius = _radius(states[calibrates[kept]], origins[calibrates[kept]], continuous)
        if episodes == 1:  # the more columns, the more ways to differ that one path does not show
            radius *= max((smooth & ~is_component[source]).sum() / 2, 1) ** 0.25
        if in_place:
            scale, tight = self.scale.numpy().copy(), np.flatnonzero(np.isin(source, in_place))
            scale[tight] = np.minimum(scale[tight], _tolerance(dataset, placed) / radius)
            self.keep(scale=scale)
            states = self.coordinates(torch.from_numpy(rows[kept]))
        self.keep(states=states, origins=origins, radius=np.array([radius]))


def _for_robot(
    kinematics: Kinematics, rows: np.ndarray, points: list[list[int]], allowance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ranges and the `allowance` of an arm that goes wherever its `points` lie, within its limits."""
    (low, high), chain = np.array([rows.min(axis=0), rows.max(axis=0)], float), list(kinematics.columns)
    is_position = np.isin(range(len(low)), points)
    # Any other column, such as a joint's speed, may now change as much as the liveliest did.
    least = np.where(is_position, 2 * max(kinematics.lengths), 3 * (high - low)[~is_position].max())
    low[chain], high[chain] = kinematics.ranges(rows[:, chain])
    allowance = np.maximum(allowance, least)
    allowance[chain] = PAST_LIMITS * (high - low)[chain]
    return low, high, allowance


def _tolerance(dataset: Dataset, things: Sequence[Point]) -> float:
    """How far these may be from where they were: a little, or as far as their starts and steps differed."""
    places = dataset.observations[:, [list(point.columns) for point in things]].astype(float)
    seen = np.where(places.any(axis=2, keepdims=True), places, np.nan)  # all zeros is absent
    size = np.linalg.norm(np.subtract(*np.nanquantile(seen, [0.99, 0.01], axis=(0, 1))))
    size = max(size, np.nanmedian(np.linalg.norm(seen, axis=2)) / 2)
    starts = np.linalg.norm(np.ptp(places[np.unique(dataset.first)], axis=0), axis=1).max()
    steps = np.linalg.norm(np.diff(seen, axis=0)[dataset.has_future[:-1]], axis=2)
    return float(max(PLACED * size + starts, np.quantile(np.nan_to_num(steps), 0.98) if steps.size else 0))


def _resting_spread(rows: np.ndarray, lengths: np.ndarray, size: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The least spread of each column that hardly moves in an episode, as an idle joint; 0 for the others.

    It may rest elsewhere next time. Few episodes cannot show how far, so `size` and all `spans` suggest it.
    """
    firsts = lengths.cumsum() - lengths
    moves = np.median(np.maximum.reduceat(rows, firsts) - np.minimum.reduceat(rows, firsts), axis=0)
    guess = np.minimum(size / 5, np.quantile(spans, 0.75) / 4 if len(spans) else 0)
    return ((moves < size / 10) | (len(firsts) == 1)) * guess / len(firsts) ** 0.5


def _radius(states: Tensor, origins: np.ndarray, continuous: np.ndarray) -> float:
    """The distance within which nearly every state has one of another episode, with a margin for few.

    A lone episode has no other, so distant stretches of it stand in, on the `continuous` coordinates.
    """
    episode, step = torch.from_numpy(origins).T
    count, smooth = len(episode.unique()), states[:, continuous]
    states, distances = smooth if count == 1 else states, []
    for queries in torch.from_numpy(spread_out(np.arange(len(states)), CALIBRATION_STATES)).split(256):
        own = episode[queries, None] == episode
        if count == 1:
            own = (step[queries, None] - step).abs() <= HELD_OUT * step.max()
        distances.append(torch.cdist(states[queries], states).masked_fill_(own, math.inf).amin(dim=1))
    usual = float(torch.cat(distances).nan_to_num(posinf=0).quantile(QUANTILE))
    # Even on a demonstrated path, a state may lie between two of its steps.
    gaps = smooth.diff(dim=0).norm(dim=1)[episode.diff() == 0]
    margin = MARGIN + FEW_EPISODES_MARGIN / max(count, 2) ** 0.5
    return max(usual * margin, float(gaps.quantile(0.9)) if len(gaps) else 0, MIN_RADIUS)
