"""Finding the columns that look like the pose or the position of an object, whether or not it is moved."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from os.path import commonprefix

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from pidm_agents.data.dataset import Dataset
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.glitches import repaired
from pidm_agents.scene.syntax import Angle, Columns, Layout, Point

EPISODES, MAX_STEPS = 4, 1000  # the first ones decide, and longer ones are thinned out
MAX_COLUMNS = 256
ORDERS = ("wxyz", "xyzw")
UNIT = 0.02  # how far a quaternion's length may be from 1
MOVED = 0.02  # of a thing's distance from the origin: it has moved if it goes this far
QUIET = 0.015  # of its whole way: how far a thing at rest may go while the arm sets out
SETTING_OUT = ((0.02, 0.08), (0.1, 0.2))  # two such stretches, as shares of the arm's way; a thing may settle


def first_episodes(dataset: Dataset) -> list[np.ndarray]:
    """The (steps, width) observations of a few episodes, as float64, less a tracker's glitches."""
    firsts = np.unique(dataset.first)[:EPISODES]
    rows = (
        repaired(dataset, firsts[-1] + 1).observations
        if dataset.observations.shape[1] <= MAX_COLUMNS
        else dataset.observations
    )
    whole = [rows[first : dataset.last[first] + 1] for first in firsts]
    return [episode[:: 1 + len(episode) // MAX_STEPS].astype(float) for episode in whole]


class Track:
    """The smoothed positions in some `columns` of the `episodes`. Zeros stand for the last seen."""

    def __init__(self, episodes: Sequence[np.ndarray], columns: Sequence[int]) -> None:
        self.paths = [median_filter(_held(e[:, list(columns)]), (5, 1), mode="nearest") for e in episodes]
        self.path = np.vstack(self.paths)  # (N, axes)
        bends = np.concatenate([lengths(np.diff(e[:, list(columns)], 2, axis=0)) for e in episodes])
        self.noise = float(np.quantile(bends, 0.25)) if len(bends) else 0.0

    def strides(self, values: np.ndarray) -> np.ndarray:
        """How far (N, ..., axes) `values`, which go with `path`, move over the next few steps."""
        own = np.split(values, np.cumsum([len(path) for path in self.paths])[:-1])
        later = [np.minimum(np.arange(len(part)) + 1 + len(part) // 50, len(part) - 1) for part in own]
        return np.concatenate([lengths(part[rows] - part) for part, rows in zip(own, later, strict=True)])

    @cached_property
    def moving(self) -> np.ndarray:
        """(N,) the steps at which it is on its way. It may settle in the first twentieth of an episode."""
        settled = np.concatenate([np.arange(len(path)) >= len(path) // 20 for path in self.paths])
        way = max(lengths(np.ptp(path[len(path) // 20 :], axis=0)) for path in self.paths)
        strides = self.strides(self.path) * settled
        moved = way > max(MOVED * np.median(lengths(self.path)), 6 * self.noise)
        return moved & (strides > strides.max() / 4)

    @property
    def departure(self) -> float:
        """The mean step at which it has gone a fifth as far as it ever does."""
        gone = [lengths(path - path[0]) for path in self.paths]
        return float(np.mean([np.argmax(own > own.max() / 5) for own in gone]))

    def rests_at_first(self, arm: "Track") -> bool:
        """Whether it lies away from zero, and stays there while the `arm` sets out."""
        verdicts = []
        for path, leading in zip(self.paths, arm.paths, strict=True):
            gone, way = lengths(leading - leading[0]), lengths(np.ptp(path, axis=0))
            stretches = [[np.argmax(gone > share * gone.max()) for share in ends] for ends in SETTING_OUT]
            drift = min(lengths(np.ptp(path[start : stop + 2], axis=0)) for start, stop in stretches)
            rests = not self.moving.any() or drift <= QUIET * way + 2 * self.noise
            verdicts.append(rests and lengths(path[stretches[-1][0]]) > max(0.1 * way, 4 * self.noise))
        return bool(np.mean(verdicts) >= 0.5)


class Things:
    """What the columns of `episodes` look like, apart from those that are `taken` or that hold ids."""

    def __init__(self, episodes: list[np.ndarray], layout: Layout, taken: Collection[int] = ()) -> None:
        self.episodes, self.layout = episodes, layout
        self.labels = layout.labels or [""] * layout.width
        self.free = ~layout.ids & (layout.width <= MAX_COLUMNS)
        self.free[list(taken)] = False
        # Columns of one part go together, and so do all the parts that are a single number.
        sizes = [len(part) for part in layout.parts.values()]
        self.part = np.repeat([0 if size == 1 else i + 1 for i, size in enumerate(sizes)], sizes)
        self.poses = sorted(self._poses(), key=lambda pose: pose.columns)
        self.positions = [self._take(Point(run)) for run in self.runs(3) if self._is_position(run)]

    def runs(self, width: int) -> list[Columns]:
        """Neighbouring columns of one part that are still free."""
        every = (tuple(range(start, start + width)) for start in range(self.layout.width - width + 1))
        return [run for run in every if self._is_free(run)]

    def triples(self) -> list[list[Point]]:
        """Each stretch of free columns that divides into positions."""
        free = np.flatnonzero(self.free)
        blocks = np.split(free, np.flatnonzero((np.diff(free) > 1) | (np.diff(self.part[free]) != 0)) + 1)
        return [[Point(tuple(run)) for run in b.reshape(-1, 3).tolist()] for b in blocks if not len(b) % 3]

    def _is_free(self, run: Columns) -> bool:
        inside = run[0] >= 0 and run[-1] < self.layout.width
        return bool(inside and self.free[list(run)].all() and not np.ptp(self.part[list(run)]))

    def _take(self, point: Point) -> Point:
        self.free[list(point.used)] = False
        return point

    def _is_position(self, run: Columns) -> bool:
        """Whether these are a part of their own, or named as x, y and z."""
        names = [self.labels[column].lower() for column in run]
        place = len(commonprefix(names))
        is_named = all(name[place : place + 1] == axis for name, axis in zip(names, "xyz", strict=True))
        is_whole = is_named or self.layout.names.get(re.sub(r"\[\d+\]$", "", self.labels[run[0]])) == run
        other = re.search(r"vel|acc|force|torque|gyro|rot(?!at?o)|euler|rpy|size|colou?r|rgb", names[0])
        return is_whole and not other and self._is_free(run)

    def _poses(self) -> Iterator[Point]:
        """Unit quaternions, each with the position before it, or the one after it if the names say so."""
        rows = np.vstack(self.episodes)
        misses = {run: _quaternion_miss(rows[:, run]) for run in self.runs(4)}
        for run in sorted((run for run in misses if misses[run] < UNIT), key=misses.__getitem__):
            beside = [tuple(range(start, start + 3)) for start in (run[0] - 3, run[-1] + 1)]
            shared = {
                place: len(commonprefix([self.labels[place[0]], self.labels[run[0]]]))
                for place in beside
                if self._is_free(place) and rows[:, place].any()
            }
            place = max(shared, key=shared.__getitem__, default=None)
            if place and self._is_free(run) and (place < run or shared[place] > 0):
                yield self._take(Point(place, Angle(run, "wxyz")))


def with_order(
    points: Sequence[Point],
    hands: Sequence[Point],
    episodes: list[np.ndarray],
    labels: Sequence[str],
    objects: slice,
) -> tuple[Point, ...]:
    """`points`, with their quaternions read as wxyz or as xyzw: all alike, unless their names say which.

    In the right reading, what moves turns with one of the `hands`. Where that cannot tell, the points that
    are `objects` start upright, or else with the smaller turn.
    """
    rows = np.vstack(episodes)

    def read(point: Point, kind: str) -> Point:
        if not (point.angle and point in points):
            return point
        return replace(point, angle=Angle(point.angle.columns, _named_order(point.angle, labels) or kind))

    def wobble(kind: str) -> float:
        total = 0.0
        for point in (point for point in points if point.angle and point not in hands):
            if (moving := Track(episodes, point.columns).moving).any():
                turn = _rotations(read(point, kind), rows)
                total += min(_spread((_rotations(read(it, kind), rows).inv() * turn)[moving]) for it in hands)
        return total

    def lean(kind: str) -> float:
        start = slice(len(episodes[0]) // 10 + 1)
        turns = [_rotations(read(point, kind), rows)[start] for point in points[objects] if point.angle]
        tilts = (np.arccos(it.as_matrix()[:, 2, 2].clip(-1, 1)) + it.magnitude() / 100 for it in turns)
        return float(sum(map(np.median, tilts)))

    (least, steadier), (most, _) = sorted((wobble(kind), kind) for kind in ORDERS)
    kind = steadier if most > 2 * least + 0.05 else min(ORDERS, key=lean)
    return tuple(read(point, kind) for point in points)


def _named_order(angle: Angle, labels: Sequence[str]) -> str | None:
    names = [labels[column].lower() for column in angle.columns] if labels else [""]
    letters = "".join(name[len(commonprefix(names)) :][:1] for name in names)
    return next((kind for kind in ORDERS if kind == letters or kind in names[0]), None)


def _rotations(point: Point, rows: np.ndarray) -> Rotation:
    assert point.angle
    values = _held(rows[:, point.angle.columns])
    return Rotation.from_quat(np.roll(values, -1, axis=1) if point.angle.kind == "wxyz" else values)


def _spread(turns: Rotation) -> float:
    """The median angle between orientations that are a fifth of the whole apart."""
    later = np.minimum(np.arange(len(turns)) + len(turns) // 5, len(turns) - 1)
    return float(np.median((turns.inv() * turns[later]).magnitude()))


def _quaternion_miss(values: np.ndarray) -> float:
    """How far (N, 4) `values` are from unit length, but for a few glitches. One-hot flags are far."""
    values = values[values.any(axis=1)]
    if not len(values) or (np.isin(values, (0, 1)).all() and np.ptp(values, axis=0).any()):
        return np.inf
    # Among exact zeros, several runs have unit length. One that stands upright has its w at an end.
    ends = np.abs(values[:, [0, 3]]).max(axis=1).mean()
    return float(np.quantile(abs(lengths(values) - 1), 0.95) + 1e-5 * (1 - ends))


def _held(values: np.ndarray) -> np.ndarray:
    """Rows of zeros take the last values that were seen, or else the first."""
    seen = values.any(axis=1)
    return values[np.maximum.accumulate(np.where(seen, np.arange(len(values)), seen.argmax()))]
