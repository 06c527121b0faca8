"""Episodes that end elsewhere than most, as failed attempts do."""

import math
from collections.abc import Iterator

import numpy as np

from pidm_agents.analysis.findings import Fault, named, to_leave_out
from pidm_agents.analysis.motion import Motion
from pidm_agents.data.demonstrations import Demonstrations

FAR = 0.15  # of the way that a column usually travels in an episode
CHANCE = 0.01  # the significance level


def other_endings(demos: Demonstrations, motion: Motion) -> Iterator[Fault]:
    """Where over half the episodes end at one value of a column, those that end far from it, beyond a gap.

    Episodes whose first observation already sets them apart had another goal.
    """
    count, firsts, lasts = len(demos), np.unique(motion.dataset.first), np.unique(motion.dataset.last)
    paths = (own.cumsum(axis=0) for own in np.split(motion.steps, firsts[1:]))
    ways = np.median([np.ptp(path, axis=0) for path in paths], axis=0)
    if count < 4 or not len(columns := np.flatnonzero(motion.travels & (ways > 0))):
        return
    offsets = np.column_stack([_offsets(motion, column, lasts) / ways[column] for column in columns.tolist()])
    spreads, away = np.median(offsets[lasts], axis=0), np.median(offsets[firsts], axis=0) > 0.3
    # A joint that starts and ends against its stop has no goal there.
    if not (shared := (spreads < 2 * FAR) & (away | (spreads > 0))).any():
        return
    ends, far = offsets[lasts] * shared, np.zeros(count, dtype=bool)
    for off in _candidates(ends[:, shared], away[shared], len(columns)):
        if off.any() and not _had_other_goal(motion.starts, off):
            far |= off
    if not 0 < far.sum() < count / 2:
        return
    if (shared & away).any():
        far &= ~_passed_the_goal(motion, offsets[:, shared & away], far)
    far &= ~_rewarded(demos, far)
    if far.any() and not _lasted_and_earned_more(demos, far):
        found = np.flatnonzero(far).tolist()
        values = motion.dataset.observations[lasts, columns[worst := ends[found[0]].argmax()]]
        problem = (
            f"{len(found)} of {count} episodes end elsewhere than the rest: {named(demos, found)}. "
            f"Most end with {motion.names[columns[worst]]} near {values[ends[:, worst].argmin()]:.3g}, and "
            f"number {found[0]} at {values[found[0]]:.3g}."
        )
        yield to_leave_out("ends-elsewhere", problem, "If they failed,", found, count)


def _offsets(motion: Motion, column: int, lasts: np.ndarray) -> np.ndarray:
    """(N,) each row's distance from the middle of the shortest interval that holds over half the ends."""
    values, period = motion.dataset.observations[:, column], motion.periods[column]
    ends, half = np.sort(values[lasts]), len(lasts) // 2
    ends = np.r_[ends, ends[:half] + period] if period else ends
    first = (ends[half:] - ends[:-half]).argmin()
    offsets = values - np.median(ends[first : first + half + 1])
    return np.abs((offsets + period / 2) % period - period / 2 if period else offsets)


def _candidates(ends: np.ndarray, away: np.ndarray, moving: int) -> Iterator[np.ndarray]:
    """Masks of episodes that stand out by their `ends`, which are offsets in the columns where most agree.

    `away` marks the columns that start elsewhere. They are some of the `moving` ones that were tried.
    """
    count, width = ends.shape
    if width > 2 or away.any() or width == moving:  # all columns together, the tighter counting more
        together = np.average(ends, axis=1, weights=1 / (np.median(ends, axis=0) + 0.05))
        yield _significant_gap(
            together, 2, min(width, 2 + (width > 5)), 1
        )  # columns move together, so few count
    for own, left in zip(ends.T, away, strict=True):
        if left and (count > 5 or moving <= 2):  # one column, by a wide gap
            yield _significant_gap(own, 6, 1, moving)


def _significant_gap(offsets: np.ndarray, ratio: float, dimensions: int, tries: int) -> np.ndarray:
    """`_beyond_a_gap`, if ends spread evenly in so many `dimensions` would rarely leave the rest so close."""
    off, count = _beyond_a_gap(offsets, ratio, FAR * (1 + 1 / ratio)), len(offsets)
    log_chance = (count - off.sum() - 1) * dimensions * np.log(2 * np.quantile(offsets[~off], 0.75) + 0.002)
    return off & (log_chance + _log_choices(count, off.sum()) + np.log(count * tries) < np.log(CHANCE))


def _beyond_a_gap(offsets: np.ndarray, ratio: float, least: float) -> np.ndarray:
    """A mask of those, fewer than half, that exceed `least` and are `ratio` times any other.

    People vary, so a group of only one or two needs twice that gap.
    """
    ordered = np.sort(offsets)[len(offsets) // 2 :]
    ratios = np.where(np.arange(len(ordered) - 1, 0, -1) > 2, ratio, 2 * ratio)
    gaps = ordered[1:] > np.maximum(ratios * ordered[:-1], least)
    return offsets > (ordered[gaps.argmax()] if gaps.any() else np.inf)


def _log_choices(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def _had_other_goal(starts: np.ndarray, off: np.ndarray) -> bool:
    """Whether a column of the first observations, such as a goal or a cue, separates the `off` episodes."""
    low, high = starts[~off].min(axis=0), starts[~off].max(axis=0)
    outside = np.maximum(low - starts[off], starts[off] - high).min(axis=0)
    unlikely = _log_choices(len(off), off.sum()) > np.log((off.sum() + 1) * starts.shape[1] / 0.1)
    separates = outside > (0 if unlikely else 3 * (high - low))
    return bool((separates & (np.ptp(starts, axis=0) > FAR)).any())


def _passed_the_goal(motion: Motion, offsets: np.ndarray, far: np.ndarray) -> np.ndarray:
    """(episodes,) those that reached the common end earlier, and so did the task, unless many then left it.

    If most pass through it on their way, as on a circuit, the task has no end state and all are marked.
    """
    dataset, lasts = motion.dataset, np.unique(motion.dataset.last)
    distances = np.sqrt(np.square(offsets).mean(axis=1))
    there = distances < np.clip(2 * distances[lasts[~far]].max(), 0.05, FAR)
    shortly_before = lasts - 1 - (lasts - np.unique(dataset.first)) // 6
    reached = np.bincount(motion.episodes, there) > 0
    if there[shortly_before[~far]].mean() > 0.5:  # the others come to rest there
        return reached & ((far & reached).sum() < max(3, len(far) / 4))
    early = np.arange(len(dataset)) - dataset.first < 0.7 * (dataset.last - dataset.first)
    return reached | ((np.bincount(motion.episodes, there & early)[~far] > 0).mean() > 0.5)


def _rewarded(demos: Demonstrations, far: np.ndarray) -> np.ndarray:
    """(episodes,) those whose reward rose as high as it does at the end of the episodes that are not `far`.

    It must be so at the last step or, if the episode terminated, at any step.
    """
    rewards = [np.full(1, np.nan) if episode.rewards is None else episode.rewards for episode in demos]
    first, last = np.median(np.array([own[[0, -1]] for own in rewards], dtype=float)[~far], axis=0)
    reached = np.array(
        [own.max() if e.terminated else own[-1] for own, e in zip(rewards, demos, strict=True)]
    )
    return (last > first) & (reached >= last - 0.1 * (last - first))


def _lasted_and_earned_more(demos: Demonstrations, far: np.ndarray) -> bool:
    """Whether the `far` episodes are longer and earn more, as where the common end is a way to fail."""
    lengths = np.array([len(episode) for episode in demos])
    returns = np.array([np.nan if e.rewards is None else e.rewards.sum(dtype=float) for e in demos])
    return all(np.median(values[far]) > np.median(values[~far]) for values in (lengths, returns))
