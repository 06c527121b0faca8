"""Episodes that were logged in other units than the rest, such as radians among degrees."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pidm_agents.analysis.encoded import Encoded, action_name
from pidm_agents.analysis.findings import Fault, named, to_leave_out
from pidm_agents.base.messages import counted
from pidm_agents.data.dataset import Dataset

# Ratios of common units: decimal prefixes, degrees and radians, inches, and a 12-bit encoder's ticks.
UNIT_RATIOS = np.array([10, 100, 1000, 180 / np.pi, 25.4, 1000 / 25.4, 4096 / (2 * np.pi), 4096 / 360])
MIN_STEPS = 10  # of an episode whose units are judged
MIN_RATIO = 7  # smaller differences of scale are usual between episodes
CHANCE = 0.001  # the significance level of a finding that rests on one column


class Split(NamedTuple):
    """Two groups of episodes in which one column has different scales."""

    minority: tuple[int, ...]  # the episodes of the smaller group
    ratio: float  # their scale over the others'
    chance: float  # that a random amplitude splits so; 1 unless the groups are tight, and a unit apart


def mixed_units(dataset: Dataset, encoded: Encoded) -> Iterator[Fault]:
    """Episodes whose scale differs in half of the state's or action's columns, or beyond chance in one."""
    rows = [np.arange(first, dataset.last[first] + 1) for first in np.unique(dataset.first)]
    states = np.array([_log_scales(dataset.observations[own]) for own in rows])
    states[:, :, encoded.components()] = np.nan
    actions = np.array([_log_scales(dataset.actions[own[dataset.acted[own]]]) for own in rows])
    columns: dict[tuple[int, ...], list[tuple[str, float]]] = defaultdict(list)
    convincing = []
    for scales, name in (
        (states, lambda column: f"observation {encoded.name(column)}"),
        (actions, lambda column: f"action {action_name(encoded.recorded, column)}"),
    ):
        judged = np.flatnonzero(np.isfinite(scales).all(axis=1).sum(axis=0) > 1).tolist()
        splits = {column: split for column in judged if (split := _split(scales[:, :, column]))}
        groups = [split.minority for split in splits.values()]
        for column, split in splits.items():
            columns[split.minority].append((name(column), split.ratio))
            if split.chance * len(judged) < CHANCE or groups.count(split.minority) >= max(len(judged) / 2, 3):
                convincing.append(split.minority)
    reported: set[int] = set()
    for numbers in sorted(dict.fromkeys(convincing), key=lambda group: -len(columns[group])):
        if not reported.isdisjoint(numbers):
            continue  # the same change, as a less regular column shows it
        reported.update(numbers)
        (example, ratio), *others = columns[numbers]
        problem = (
            f"{len(numbers)} of {len(rows)} episodes seem to be in other units than the rest: "
            f"{named(encoded.recorded, list(numbers))}. There, {example} is about {ratio:.3g} times as large"
            + (f", and the scale differs in {counted(len(others), 'more column')}." if others else ".")
        )
        yield to_leave_out("mixed-units", problem, "Convert them to one unit, or", numbers, len(rows))


def _log_scales(rows: np.ndarray) -> np.ndarray:
    """(3, columns) the logarithms of each column's magnitude, range and mean step, or NaN where it has none.

    A change of unit multiplies all three alike. A glitch, a pause or an idle joint does not.
    """
    if len(rows) < MIN_STEPS:
        return np.full((3, rows.shape[1]), np.nan)
    low, high = np.quantile(rows, [0.1, 0.9], axis=0)
    scales = np.array([np.maximum(-low, high), high - low, np.abs(np.diff(rows, axis=0)).mean(axis=0)])
    return np.log(np.where(scales > 0, scales, np.nan))


def _split(scales: np.ndarray) -> Split | None:
    """Cut one column's (episodes, 3) `_log_scales` at their widest gap, if that could be a change of unit."""
    sizes = scales.mean(axis=1)
    order = sizes.argsort()[: np.isfinite(sizes).sum()]  # NaN sorts last
    gaps = np.diff(sizes[order])
    # The minority is the smaller group or, in a tie, the one that was recorded later.
    few, many = sorted(
        np.split(order, [small := int(gaps.argmax()) + 1]), key=lambda group: (len(group), -group.min())
    )
    ratios = np.median(scales[few], axis=0) - np.median(scales[many], axis=0)
    ratio = ratios.mean()
    if abs(ratio) < np.log(MIN_RATIO) or gaps.max() < abs(ratio) / 2 or np.ptp(ratios) > np.log(3):
        return None
    scatter = max(np.ptp(scales[group], axis=0).max() for group in (few, many))
    is_unit = np.abs(abs(ratio) - np.log(UNIT_RATIOS)).min() < 0.2 and np.ptp(ratios) < np.log(1.5)
    chance = 1.0
    if is_unit and gaps.max() > 2 * scatter:
        # Amplitudes are taken as uniform: so many fall this near to zero, and the rest this near each other.
        near_zero = math.log(math.comb(len(order), small)) - small * gaps.max()
        chance = np.exp(min(near_zero + (len(order) - 2) * np.log(1.001 - np.exp(-scatter)), 0))
    return Split(tuple(sorted(few.tolist())), float(np.exp(ratio)), float(chance))
