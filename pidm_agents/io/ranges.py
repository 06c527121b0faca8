"""An observation's columns against their demonstrated ranges: impossible readings, and who is at fault."""

from collections.abc import Mapping, Sequence
from operator import le
from typing import Any, NamedTuple

import numpy as np

NOVELTY_BATCH = 256  # observations at a time, as each is compared with every kept state
FEW = 64  # numbers, which Python compares sooner than NumPy does
Label = str | int  # a column's name, or its number where it has none


class Explanation(NamedTuple):
    """Why an observation is as novel as it is."""

    novelty: float
    columns: list[Label]  # at fault, the worst first; none at a novelty of 1 or less
    episode: int | None = None  # of the nearest demonstrated state, where that is known
    step: int | None = None


class ImpossibleReading(ValueError, UserWarning):
    """``predict`` was given a value far outside anything that was demonstrated, as by a failed sensor.

    `rows` is a mask of the observations in the batch that hold one. The caller's state is still good.
    """

    rows: np.ndarray


ImpossibleReadingWarning = ImpossibleReading  # what ``warnings.simplefilter`` and ``except`` may call it


class Ranges:
    """Refuses readings beyond a `margin` around the range from `low` to `high`, at almost no cost.

    These are given for some `columns` of observation rows, which `labels` name. `origin` has been
    subtracted from the rows.
    """

    def __init__(self, described: Mapping[str, Sequence[Any]], origin: np.ndarray) -> None:
        self.labels, self.columns = described["labels"], np.array(described["columns"], int)
        self.is_whole_row, self.origin = len(self.labels) == len(origin), origin[self.columns]
        self.low, self.high, margin = (np.array(described[key], float) for key in ("low", "high", "margin"))
        self.lowest, self.highest = self.low - margin, self.high + margin
        self.listed = self.lowest.tolist(), self.highest.tolist()

    def check(self, rows: np.ndarray) -> None:
        """Raise `ImpossibleReading` if (N, width) `rows` hold one."""
        rows = rows if self.is_whole_row else rows.take(self.columns, axis=1)
        if len(rows) == 1 and rows.size <= FEW:
            (values,), (lowest, highest) = rows.tolist(), self.listed
            if all(map(le, lowest, values)) and all(map(le, values, highest)):
                return
        if not (wild := (rows < self.lowest) | (rows > self.highest)).any():
            return
        column = int(wild.any(axis=0).argmax())
        values = [rows[wild[:, column], column][0], self.low[column], self.high[column]]
        read, low, high = np.array(values) + self.origin[column]
        error = ImpossibleReading(
            f"observation column {self.labels[column]!r} has read {read:.7g}, far outside the {low:.7g} to "
            f"{high:.7g} that the agent learned from, so it gives no action; check that sensor and its "
            "units. If the column does not matter, train with ignore="
        )
        error.rows = wild.any(axis=1)
        raise error


def report_novelty(
    novelty: np.ndarray,
    faults: np.ndarray,
    origins: np.ndarray | None,
    labels: Sequence[Label] | None,
    single: bool,
) -> Any:
    """What ``novelty()`` returns: numbers or, with the columns' `labels`, explanations."""
    if labels is None:
        return float(novelty[0]) if single else novelty
    explained = []
    for i, parts in enumerate(faults):
        worst = np.argsort(-parts, kind="stable")[: np.count_nonzero(parts)]
        named = list(dict.fromkeys(labels[column] for column in worst))
        explained.append(
            Explanation(float(novelty[i]), named, *() if origins is None else origins[i].tolist())
        )
    return explained[0] if single else explained
