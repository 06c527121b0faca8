"""An observation's columns against their demonstrated ranges: impossible readings, and who is at fault."""

import warnings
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


class ImpossibleReadingWarning(UserWarning):
    """``predict`` was given a value far outside anything that was demonstrated, as by a failed sensor."""


class Ranges:
    """Warns of readings beyond a `margin` around the range from `low` to `high`, at almost no cost.

    These are given for some `columns` of observation rows, which `labels` name.
    """

    def __init__(self, described: Mapping[str, Sequence[Any]], width: int) -> None:
        self.labels, self.warned = described["labels"], dict[int, str]()
        self.columns = None if len(self.labels) == width else np.array(described["columns"], int)
        self.low, self.high, margin = (np.array(described[key], float) for key in ("low", "high", "margin"))
        self.lowest, self.highest = self.low - margin, self.high + margin
        self.listed = self.lowest.tolist(), self.highest.tolist()

    def check(self, rows: np.ndarray) -> bool:
        """Whether every reading is possible."""
        rows = rows if self.columns is None else rows.take(self.columns, axis=1)
        if len(rows) == 1 and rows.size <= FEW:
            (values,), (lowest, highest) = rows.tolist(), self.listed
            if all(map(le, lowest, values)) and all(map(le, values, highest)):
                return True
        if not (wild := (rows < self.lowest) | (rows > self.highest)).any():
            return True
        column = int(wild.any(axis=0).argmax())
        # One text for each column, so that Python shows it once and not at every step.
        text = self.warned.setdefault(
            column,
            f"observation column {self.labels[column]!r} has read {rows[wild[:, column], column][0]:g}, far "
            f"outside the {self.low[column]:.4g} to {self.high[column]:.4g} that the agent learned from, so "
            "its action is not to be trusted; check that sensor, and stop where novelty() is above 1",
        )
        warnings.warn(text, ImpossibleReadingWarning, stacklevel=4)
        return False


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
