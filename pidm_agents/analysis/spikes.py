"""Brief readings far outside their column's range, other than the pulses that belong to the task."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import median_filter
from scipy.stats import iqr

from pidm_agents.analysis.encoded import Encoded
from pidm_agents.analysis.findings import Fault, to_leave_out
from pidm_agents.data.dataset import Dataset, spread_out


def spikes(dataset: Dataset, encoded: Encoded) -> Iterator[Fault]:
    """Readings of a step or two that leave their column's usual range by ten times its width.

    A gripper's velocity and a contact's force are pulses by nature: see `_pulse`. The usual range of a
    column that mostly rests is only its jitter, so its spike must also exceed every other column's range.
    """
    starts = np.unique(dataset.first)
    columns = np.delete(np.arange(dataset.observations.shape[1]), encoded.components()).tolist()
    smoothed = {
        column: median_filter(dataset.observations[:, column], 5, mode="mirror") for column in columns
    }
    widest = max(map(np.ptp, smoothed.values()), default=0)
    for column, steady in smoothed.items():
        values, width = dataset.observations[:, column], np.ptp(steady)
        sizes = np.abs(values - steady)
        rests = iqr(steady) < 0.15 * width or width < 0.01 * np.abs(steady).max()
        if not width or not len(rows := np.flatnonzero(sizes > max(10 * width, widest * rests))):
            continue
        if len(rows := rows[sizes[rows] > 10 * _pulse(dataset, column, rows, sizes[rows])]):
            numbers = np.unique(starts.searchsorted(dataset.first[rows])).tolist()
            problem = (
                f"Observation {encoded.name(column)} jumps far outside its usual {steady.min():g} to "
                f"{steady.max():g}, first to {values[rows[0]]:g} in episode number {numbers[0]}, "
                f"step {rows[0] - dataset.first[rows[0]]}."
            )
            yield to_leave_out("spike", problem, "Correct the readings, or", numbers, len(starts))


def _pulse(dataset: Dataset, column: int, rows: np.ndarray, sizes: np.ndarray) -> float:
    """The usual size of the readings at `rows` if they belong to the task, and else 0.

    They do if most come with a lasting change of an action or another column, or if most episodes have
    them, at sizes that are alike but not one value, as a sensor's code for an error is.
    """
    others = np.hstack([np.delete(dataset.observations, column, axis=1), dataset.actions])
    acted = np.arange(others.shape[1]) >= dataset.observations.shape[1] - 1

    def changes(at: np.ndarray) -> np.ndarray:
        near = (at[:, None] + np.r_[-4:-1, 2:5]).clip(dataset.first[at, None], dataset.last[at, None])
        values = np.where(acted, others[near - ~dataset.acted[near]], others[near])
        return np.abs(np.median(values[:, 3:], axis=1) - np.median(values[:, :3], axis=1))

    sample = spread_out(np.arange(len(dataset)), 1000)
    ranges = np.ptp(np.quantile(others[sample], [0.02, 0.98], axis=0), axis=0)
    marked = np.maximum(0.3 * ranges, 5 * np.median(changes(sample), axis=0))
    explained = (changes(spread_out(rows, 1000)) > marked).mean(axis=0).max(initial=0) > 0.5
    habitual = len(np.unique(dataset.first[rows])) > max(len(np.unique(dataset.first)) / 2, 1)
    varied = len(np.unique(dataset.observations[rows, column])) > len(rows) / 2
    return float(np.quantile(sizes, 0.75, method="lower")) if explained or (habitual and varied) else 0.0
