"""What each observation column is like in the demonstrations."""

from dataclasses import dataclass

import numpy as np

from pidm_agents.data.dataset import Dataset, spread_out

SAMPLE = 2000  # transitions that the statistics below look at


@dataclass(frozen=True, eq=False)
class Columns:
    """Masks over the columns of a dataset's observations."""

    constant: np.ndarray  # one value throughout, up to float32 rounding
    continuous: np.ndarray  # neither constant, nor an id, nor a flag with two values
    moving: np.ndarray  # changes within an episode

    @classmethod
    def of(cls, dataset: Dataset, is_id: np.ndarray) -> "Columns":
        """Describe the columns. `is_id` marks those that the space declares discrete."""
        rows = dataset.observations
        low, high = rows.min(axis=0), rows.max(axis=0)
        constant = high - low <= 1e-6 * np.maximum(np.abs(low), np.abs(high))
        flag = ((rows == low) | (rows == high)).all(axis=0) & (len(rows) > 2)
        moving = (rows[1:] != rows[:-1])[dataset.has_future[:-1]].any(axis=0) & ~constant
        return cls(constant, ~(constant | flag | is_id), moving)


def phase_columns(dataset: Dataset, columns: Columns) -> tuple[int, ...]:
    """The flags that mark a phase of the task: in each episode they switch once at most, and then stay."""
    flags = np.flatnonzero(columns.moving & ~columns.continuous)
    switched = (np.diff(dataset.observations[:, flags], axis=0, append=0) != 0) & dataset.has_future[:, None]
    switches = np.add.reduceat(switched, np.unique(dataset.first), dtype=int) if len(flags) else switched
    # A switch in an episode's first moments, as of a foot that lands, opens no phase.
    late = np.arange(len(dataset)) - dataset.first >= 0.02 * (dataset.last - dataset.first)
    return tuple(flags[(switches.max(axis=0) == 1) & switched[late].any(axis=0)].tolist())


def noise_columns(dataset: Dataset, columns: Columns, actions: np.ndarray) -> np.ndarray:
    """A mask of the columns that are safe to ignore: noise that the demonstrator did not react to.

    Such a column is white noise or a random walk, which neither the state nor the action moves. Its
    changes do not go with changes of the action, and it does not help neighbours to predict the
    action. `actions` has a row of numbers for each row of the dataset, with ids one-hot.
    """
    noise = np.zeros(len(columns.constant), dtype=bool)
    inner = dataset.acted & dataset.has_future & (np.arange(len(dataset)) > dataset.first)
    rows = spread_out(np.flatnonzero(inner), SAMPLE)
    used = np.flatnonzero(~columns.constant)
    if not len(used) or len(rows) < 3 * (columns.continuous.sum() + actions.shape[1] + 4):
        return noise  # too few steps to tell
    before, now, after = (dataset.observations[rows + shift][:, used].astype(float) for shift in (-1, 0, 1))
    centre, spread = now.mean(axis=0), now.std(axis=0) + 1e-12
    before, now, after = ((x - centre) / spread for x in (before, now, after))
    change, previous = after - now, now - before

    unexplained = _residual_variance(np.hstack([now, actions[rows]]), change)
    white = (np.abs(_correlation(now, after)) < 0.35) & (unexplained > 0.6 * after.var(axis=0))
    walk = (np.abs(_correlation(previous, change)) < 0.35) & (unexplained > 0.6 * change.var(axis=0))
    suspect = (white | walk) & columns.continuous[used] & ((change != 0).mean(axis=0) > 0.9)
    if not suspect.any() or suspect.all():
        return noise

    reaction = actions[rows] - actions[rows - 1]
    known = previous[:, ~suspect]
    base = _residual_variance(known, reaction) + 1e-12
    error = _NeighbourError(dataset, rows, now, actions[rows], ~suspect)
    for j in np.flatnonzero(suspect).tolist():
        gain = 1 - _residual_variance(np.column_stack([known, previous[:, j]]), reaction) / base
        reacts = (len(rows) * gain[reaction.any(axis=0)] > 25).any()  # five standard errors
        noise[used[j]] = not (reacts or error.falls_with([j]))
    if error.falls_with(np.flatnonzero(noise[used]).tolist()):
        noise[:] = False  # they matter together
    return noise


class _NeighbourError:
    """How well five neighbours, from other episodes or distant steps, predict an action."""

    def __init__(
        self, dataset: Dataset, rows: np.ndarray, states: np.ndarray, actions: np.ndarray, base: np.ndarray
    ) -> None:
        self.asked = spread_out(np.arange(len(rows)), 200)
        self.states, self.actions = states, actions
        same_episode = dataset.first[rows[self.asked], None] == dataset.first[rows]
        too_close = same_episode & (np.abs(rows[self.asked, None] - rows) <= 5)
        self.distance = np.where(too_close, np.inf, self._squared(np.flatnonzero(base).tolist()))
        self.base_error = self._error(self.distance)

    def falls_with(self, extra: list[int]) -> bool:
        """Whether these further columns cut the error by at least half."""
        return bool(extra) and self._error(self.distance + self._squared(extra)) < 0.5 * self.base_error

    def _squared(self, columns: list[int]) -> np.ndarray:
        points = self.states[:, columns]
        norms = (points**2).sum(axis=1)
        return norms[self.asked, None] + norms - 2 * points[self.asked] @ points.T

    def _error(self, distance: np.ndarray) -> float:
        nearest = np.argpartition(distance, 5, axis=1)[:, :5]
        return float(((self.actions[nearest].mean(axis=1) - self.actions[self.asked]) ** 2).mean())


def _residual_variance(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of each target after a linear fit, corrected for the fit's degrees of freedom."""
    design = np.column_stack([inputs, np.ones(len(inputs))])
    weights, _, rank, _ = np.linalg.lstsq(design, targets, rcond=None)
    return ((targets - design @ weights) ** 2).sum(axis=0) / max(len(design) - int(rank), 1)


def _correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    return (x * y).mean(axis=0) / (x.std(axis=0) * y.std(axis=0) + 1e-12)
