"""Classifying and scoring a rollout by its distance from the demonstrated paths.

Points are a `Metric`'s, so a distance of 1 is about the spread of the log.
"""

from collections.abc import Sequence

import numpy as np

from pidm_agents.analysis.offline.metric import squared_distances
from pidm_agents.data.dataset import spread_out

OUTCOMES = ("finishes", "freezes", "runs away", "wanders")
WAYPOINTS = 24  # of each demonstration
SAMPLES = 200  # points of a path that are looked at, about
SLACK = 2  # how many times further a rollout may be from the demonstrations than they are from each other
CLOSE = 0.1  # a distance that always counts as near
STRAY = 0.2  # the mean distance from the demonstrations that halves a score
FAR = 1.5  # from every demonstrated state: it has run away
TRAVEL = 0.7  # the share of a demonstration's length and range that a rollout must cover to finish


class DemonstratedPaths:
    """The demonstrated `paths`, and tolerances that follow from how far they are from each other."""

    def __init__(self, paths: Sequence[np.ndarray]) -> None:
        self.waypoints = np.array(
            [path[np.linspace(0, len(path) - 1, WAYPOINTS).astype(int)] for path in paths]
        )
        points = np.concatenate(paths)
        self.points = points[spread_out(np.arange(len(points)), 3000)]
        self.lengths = [len(path) for path in paths]
        self.stride = max(int(np.median(self.lengths)) // WAYPOINTS, 1)
        travels = [self._travel(path) for path in paths]
        self.travels = np.minimum(travels, np.median(travels))
        extents = [_extent(path) for path in paths]
        self.extents = np.minimum(extents, np.median(extents))
        self.missed, self.end, self.progress, self.far = CLOSE, CLOSE, 0.5, FAR
        if len(paths) > 1:
            own = np.array([self._align(_thinned(path), i) for i, path in enumerate(paths)])
            self.missed, self.end = np.maximum(SLACK * np.quantile(own[:, :2], 0.75, axis=0), CLOSE)
            self.progress = min(np.median(own[:, 2]), 1) / 3
            self.far = max(FAR, 1.5 * self.missed)

    def judge(self, path: np.ndarray, episode: int) -> tuple[str, float]:
        """The outcome and the score of a path from the start of `episode`."""
        travelled = min(self._travel(path) / max(TRAVEL * self.travels[episode], 1e-9), 1)
        steps, path = self.lengths[episode] * len(thinned := _thinned(path)) // len(path) + 1, thinned
        missed, end, progress, arrival = self._align(path)
        away = np.sqrt(squared_distances(path, self.points).min(axis=1))
        far = away > self.far
        covered = travelled == 1 and _extent(path) >= TRAVEL * self.extents[episode]
        near = missed <= self.missed and end <= self.end and progress >= self.progress
        if covered and near and not far[: arrival + 1].any():
            outcome = "finishes"
        elif far.any():
            outcome = "runs away"
        else:
            at_rest = _extent(path[-len(path) // 4 :]) < 0.15 * self.extents.max()
            outcome = "freezes" if at_rest else "wanders"
        return outcome, float(progress * travelled / (1 + away[:steps].mean() / STRAY))

    def _travel(self, path: np.ndarray) -> float:
        """The path's length, in strides that are too long for jitter to count much."""
        return float(np.linalg.norm(np.diff(path[:: self.stride], axis=0), axis=1).sum())

    def _align(self, path: np.ndarray, without: int | None = None) -> tuple[float, float, float, int]:
        """Pass the waypoints of the best demonstration in order, at any pace.

        Returns the mean distance to them, the distance to the last, the share of the mean distance that the
        path saves over standing at its start, and when it arrives.
        """
        waypoints = self.waypoints if without is None else np.delete(self.waypoints, without, axis=0)
        costs = np.sqrt(squared_distances(path, np.concatenate(waypoints))).reshape(len(path), -1, WAYPOINTS)
        totals = np.zeros(costs.shape[:2])
        for waypoint in range(WAYPOINTS):
            totals = np.minimum.accumulate(totals, axis=0) + costs[:, :, waypoint]
        arrival, best = np.unravel_index(totals.argmin(), totals.shape)
        missed, still = totals[arrival, best] / WAYPOINTS, costs[0].mean(axis=1).min()
        return missed, costs[arrival, best, -1], max(1 - missed / max(still, 1e-6), 0), int(arrival)


def _thinned(path: np.ndarray) -> np.ndarray:
    return path[np.linspace(0, len(path) - 1, min(len(path), SAMPLES)).astype(int)]


def _extent(path: np.ndarray) -> float:
    return float(np.linalg.norm(np.ptp(path, axis=0)))
