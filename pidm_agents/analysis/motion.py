"""How the observations' numbers change from row to row, whatever their units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces

from pidm_agents.analysis.encoded import column_name
from pidm_agents.analysis.transitions import one_hot
from pidm_agents.data import trees
from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.images import is_image, space_of
from pidm_agents.data.inferred import look_like_ids
from pidm_agents.scene.discovery import PERIODS, find_angles
from pidm_agents.scene.syntax import Layout

MAX_COLUMNS = 128  # columns; of more, a fixed random sample is used
FIT_STEPS = 2000  # steps that a fit uses


@dataclass(frozen=True, eq=False)
class Motion:
    """The columns that move within episodes, without images, flags and orientations that flip sign."""

    dataset: Dataset  # those columns, and the actions with ids one-hot
    steps: np.ndarray  # (N, columns) from each row to the next, the short way round; 0 from a last row
    periods: np.ndarray  # (columns,) at which each wraps, or 0
    episodes: np.ndarray  # (N,) the number of each row's episode
    names: list[str]
    starts: np.ndarray  # (episodes, all columns but images) the first observations, from 0 to 1

    @classmethod
    def of(cls, demos: Demonstrations) -> "Motion | None":
        """`None` where nothing but images and flags moves."""
        leaves = [dict(trees.leaves(observations)) for observations in demos.observations]
        paths = [path for path, leaf in leaves[0].items() if not is_image(space_of(leaf))]
        if not paths:
            return None
        blocks = [np.hstack([own[path].reshape(len(own[path]), -1) for path in paths]) for own in leaves]
        names = [column_name(demos, path, i) for path in paths for i in range(leaves[0][path][0].size)]
        states, lengths = np.concatenate(blocks, dtype=float), np.array(list(map(len, blocks)))
        episodes, stops = np.repeat(np.arange(len(demos)), lengths), lengths.cumsum()
        first, last = (stops - lengths)[episodes], stops[episodes] - 1
        actions, acted = _actions(demos, stops - lengths, len(states))
        steps = np.diff(states, axis=0, append=0)
        steps[stops - 1] = 0

        low, high = states.min(axis=0), states.max(axis=0)
        used = steps.any(axis=0) & ~((states == low) | (states == high)).all(axis=0)
        used &= high - low > 1e-6 * np.maximum(np.abs(low), np.abs(high)).clip(max=1e3)
        layout = Layout(spaces.Box(-np.inf, np.inf, used.shape))
        for angle in find_angles(Dataset(states, actions, acted, first, last), layout):
            used[list(angle.columns)] &= angle.kind == "angle"
        if not len(columns := spread_out(np.flatnonzero(used), MAX_COLUMNS)):
            return None
        steps = np.ascontiguousarray(steps[:, columns], np.float32)
        dataset = Dataset(states.take(columns, axis=1), actions, acted, first, last)
        periods = _unwrap(steps, (high - low)[columns])
        starts = (states[stops - lengths] - low) / np.where(high > low, high - low, 1)
        return cls(dataset, steps, periods, episodes, [names[c] for c in columns], starts)

    @cached_property
    def typical_step(self) -> np.ndarray:
        """(columns,) the 90th percentile of each column's non-zero step sizes."""
        return np.array([np.quantile(np.abs(own[own != 0]), 0.9) if own.any() else 1 for own in self.steps.T])

    @cached_property
    def jolts(self) -> np.ndarray:
        """(N, columns) where a step is several times those around it, and than the column's usual ones."""
        sizes, around = np.abs(self.steps), np.zeros_like(self.steps)
        for by in (-3, -2, -1, 1, 2, 3):
            np.maximum(around, self.shifted(sizes, by), out=around)
        return sizes > 4 * (around + 0.3 * self.typical_step)

    @cached_property
    def travels(self) -> np.ndarray:
        """(columns,) those that move continuously, unlike noise or a goal that only jumps."""
        calm = np.where(self.jolts, 0, self.steps)
        further = sum(self.shifted(calm, by) for by in range(6))
        moved = calm != 0
        in_runs = (moved & self.shifted(moved, 1)).sum(axis=0) > 0.5 * moved.sum(axis=0)
        return in_runs & (np.square(further).sum(axis=0) > 1.5 * np.square(calm).sum(axis=0))

    @cached_property
    def snaps(self) -> np.ndarray:
        """(columns,) those that mostly rest and then move in a few large steps, as a gripper does."""
        sizes = np.abs(self.steps)
        largest = np.median(np.maximum.reduceat(sizes, np.unique(self.dataset.first)), axis=0)
        ranges = np.ptp(self.dataset.observations, axis=0)
        return (largest > 0.2 * ranges) & (largest > 20 * np.median(sizes, axis=0))

    def shifted(self, values: np.ndarray, by: int) -> np.ndarray:
        """`values`, which has a row for each step, `by` steps later, or 0 outside the episode."""
        rows, moved = np.arange(len(values)) + by, np.roll(values, -by, axis=0)
        moved[(rows < self.dataset.first) | (rows >= self.dataset.last)] = 0
        return moved

    def expected(
        self, rows: np.ndarray, *more: np.ndarray, pace: np.ndarray | float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The steps at `rows` over their `pace`, and their linear fit to the state, action and `more`.

        Both are in units of the fit's usual error in each column, so that a column counts as far as it can
        be predicted. The worst steps are left out of the fit.
        """
        inputs = np.hstack([part[rows] for part in (self.dataset.observations, self.dataset.actions, *more)])
        inputs = np.column_stack(
            [np.ones(len(rows)), (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-30)]
        )
        steps, sample = (
            self.steps[rows] / self.typical_step / pace,
            spread_out(np.arange(len(rows)), FIT_STEPS),
        )
        known, targets, kept = inputs[sample], steps[sample], np.ones(len(sample), dtype=bool)
        for _ in range(2):
            part = known[kept]
            weights = np.linalg.solve(part.T @ part + 1e-6 * np.eye(part.shape[1]), part.T @ targets[kept])
            errors = np.abs(targets - known @ weights)
            usual = (
                np.quantile(errors[:: len(errors) // 400 + 1], 0.8, axis=0) + 0.2 * errors.mean(axis=0) + 0.01
            )
            worst = np.square(errors / usual).mean(axis=1)
            kept = worst <= np.quantile(worst, 0.9)
        return steps / usual, inputs @ weights / usual

    def by_episode(self, rows: np.ndarray) -> dict[int, list[int]]:
        """The step numbers of `rows`, for each episode that has any."""
        found: dict[int, list[int]] = {}
        for row in rows.tolist():
            found.setdefault(int(self.episodes[row]), []).append(row - int(self.dataset.first[row]))
        return found


def _actions(demos: Demonstrations, firsts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    acted, recorded = np.zeros(count, dtype=bool), []
    for first, own in zip(firsts, demos.actions, strict=True):
        if own is not None:
            acted[first : first + len(own)] = True
            recorded.append(own.reshape(len(own), -1))
    taken = np.concatenate(recorded) if recorded else np.zeros((0, 0))
    taken = one_hot(taken.astype(float), np.full(taken.shape[1], look_like_ids(taken) if recorded else False))
    actions = np.zeros((count, taken.shape[1]))
    actions[acted] = taken
    return actions, acted


def _unwrap(steps: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Take a period off each step that wraps, in place, and return the columns' periods.

    A wrap spans its column's whole range. Unless that is a usual period, it differs from a reset in that
    no other column leaps, and the column carries on at its speed or wraps both ways.
    """
    periods, leaps = np.zeros(len(ranges)), np.abs(steps) > 0.5 * ranges
    smooth = np.where(leaps, 0, np.abs(steps)).mean(axis=0) < 0.1 * ranges
    for column in np.flatnonzero(leaps.any(axis=0) & smooth).tolist():
        own, rows = steps[:, column], np.flatnonzero(leaps[:, column])
        calm = np.where(leaps[:, column], 0, own)
        before, after, size = calm[rows - 1], calm[rows + 1], np.abs(own[rows])
        slack = 2 * np.maximum(np.abs(before), np.abs(after)) + 2 * np.abs(calm).mean()
        period = next((p for p in PERIODS if 0.8 * p < ranges[column] < 1.001 * p), 0.0)
        if not (wraps := np.abs(period - size) < np.minimum(slack, 0.25 * period)).any():
            period, alone = ranges[column], leaps[rows].sum(axis=1) == 1
            onward = (before * own[rows] < 0) & (np.abs(before - after) < 0.6 * np.abs(before + after))
            wraps = (period - size < slack) & alone & (onward | (np.ptp(np.sign(own[rows])) > 0))
            if wraps.sum() < 0.5 * alone.sum():
                continue
        own[rows[wraps]] -= period * np.sign(own[rows[wraps]])
        periods[column] = period * wraps.any()
    return periods
