"""How far apart two states are, whatever the columns' units."""

import numpy as np

from pidm_agents.analysis.offline.log import NO_TARGET, Log, as_dataset
from pidm_agents.data.columns import Columns, noise_columns
from pidm_agents.data.spaces import categories
from pidm_agents.scene.discovery import find_angles
from pidm_agents.scene.syntax import Layout


class Metric:
    """Embeds states so that a distance of 1 is about the spread of the log.

    A column counts by the share of its spread that arises within episodes, so an idle joint counts little.
    Noise counts for nothing, and an angle lies on a circle.
    """

    def __init__(self, log: Log) -> None:
        data = as_dataset(log.states, log.actions)
        rows, self.is_id = np.concatenate(log.states), categories(log.observation_space)[1] > 0
        self.columns = Columns.of(data, self.is_id)
        self.periods, self.low = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
        for angle in find_angles(data, Layout(log.observation_space)):
            if angle.kind == "angle":
                (i,) = angle.columns
                self.periods[i] = angle.period
                self.low[i] = -angle.period / 2 if rows[:, i].min() < 0 else 0
        self.wraps = self.periods > 0
        self.centre, self.spread = rows.mean(axis=0), np.where(self.columns.constant, 1, rows.std(axis=0))
        unit = self.spread.copy()
        if len(servos := log.targets[log.targets != NO_TARGET]):
            # Joints mostly share a unit. The offset of one that idles is measured against those that work.
            usual = np.quantile(self.spread[servos], 0.75, method="lower")
            unit[servos] = np.maximum(self.spread[servos], usual)
        within = np.concatenate([states - states.mean(axis=0) for states in log.states]).std(axis=0)
        weights = np.where(self.columns.moving, within / self.spread, ~self.columns.constant)
        weights[noise_columns(data, self.columns, data.actions)] = 0
        self.used = (weights > 0) & ~self.wraps
        self.scale = weights / unit
        self.scale /= np.linalg.norm((self.scale * self.spread)[self.columns.moving]) or 1.0

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """(..., columns) states as (..., features) points."""
        points = ((states - self.centre) * self.scale)[..., self.used]
        if self.wraps.any():
            radii = (self.scale * self.spread)[self.wraps]
            turns = 2 * np.pi * states[..., self.wraps] / self.periods[self.wraps]
            points = np.concatenate([points, radii * np.cos(turns), radii * np.sin(turns)], axis=-1)
        return points.astype(np.float32)

    def shortest(self, differences: np.ndarray) -> np.ndarray:
        """Differences of states, with an angle's taken the short way round."""
        return differences - self.periods * np.round(differences / np.where(self.wraps, self.periods, np.inf))

    def wrapped(self, states: np.ndarray) -> np.ndarray:
        """States with each angle back in its recorded range."""
        return states - self.periods * np.floor(
            (states - self.low) / np.where(self.wraps, self.periods, np.inf)
        )


def squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(..., N, M) for (..., N, features) and (M, features)."""
    squares = points @ (-2 * others.T)
    squares += np.square(others).sum(axis=1)
    squares += np.square(points).sum(axis=-1)[..., None]
    return np.maximum(squares, 0, out=squares)
