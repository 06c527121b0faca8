"""Episodes that were logged at two rates."""

from collections.abc import Iterator

import numpy as np

from pidm_agents.analysis.findings import Fault, Repair, to_leave_out
from pidm_agents.analysis.motion import FIT_STEPS, Motion
from pidm_agents.data.dataset import spread_out
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.repair import downsample
from pidm_agents.data.selection import number_ranges

MIN_STEPS = 10  # steps of an episode, below which its rate is not judged
SAME_RATE = 0.15  # the logarithm of a ratio of paces that counts as one rate
FEW_SLOW = 0.2  # of the episodes: so few slow ones are dropped, rather than the others downsampled


def mixed_rates(demos: Demonstrations, motion: Motion) -> Iterator[Fault]:
    """Two groups of episodes, in one of which the same state and action lead further in a row.

    A faster demonstrator takes larger actions, and actions in other units change the effect but not the
    speed. Neither counts as another rate.
    """
    paces = _paces(motion)
    if len(known := np.flatnonzero(np.isfinite(paces))) < 2:
        return
    order = known[paces[known].argsort()]
    cut = int(np.diff(paces[order]).argmax()) + 1
    fast, slow = np.sort(order[:cut]), np.sort(order[cut:])  # a slower log has longer steps
    gap, apart = paces[order[cut]] - paces[order[cut - 1]], _apart(paces, fast, slow)
    spread = np.sqrt((paces[fast].var() * len(fast) + paces[slow].var() * len(slow)) / len(known))
    sizes = np.linalg.norm(motion.steps[:, motion.travels] / motion.typical_step[motion.travels], axis=1)
    speeds = np.log(np.bincount(motion.episodes, sizes) / np.bincount(motion.episodes) + 1e-9)
    if apart < np.log(1.35) or gap < max(0.1, 2 * spread) or _apart(speeds, fast, slow) < 0.3 * apart:
        return
    fewer = (slow if len(slow) <= len(fast) else fast).tolist()
    problem = (
        f"The episodes seem to be logged at two rates: an action moves the state {np.exp(apart):.1f} times "
        f"as far in a row of those numbered {number_ranges(slow.tolist())} as in the others."
    )
    factor = _factor(demos, fast, slow, apart) if len(slow) > FEW_SLOW * len(known) else None
    if factor is None:
        yield to_leave_out("mixed-rates", problem, "To keep one rate,", fewer, len(demos))
    else:
        fix = f"Keep one row in {factor} of the others, and run the policy at that slower rate."
        repair = Repair(downsample=tuple(fast.tolist()), factor=factor)
        yield Fault("mixed-rates", problem, fix, tuple(fewer), repair)


def _apart(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    return float(np.median(values[high]) - np.median(values[low]))


def _paces(motion: Motion) -> np.ndarray:
    """(episodes,) the logarithm of each one's steps over those of a model that all share, or NaN."""
    count, used = motion.episodes[-1] + 1, motion.travels
    rows = np.flatnonzero(motion.dataset.has_future & motion.dataset.acted)
    rows = spread_out(rows, max(FIT_STEPS, 50 * count))
    episodes, paces = motion.episodes[rows], np.ones(count)
    known = np.bincount(episodes, minlength=count) >= MIN_STEPS
    if known.sum() < 2 or not used.any():
        return np.full(count, np.nan)
    for _ in range(5):
        steps, expected = (each[:, used] for each in motion.expected(rows, pace=paces[episodes, None]))
        sizes = np.maximum(np.abs(steps), np.abs(expected)) + 1e-9
        weights = np.square(np.minimum(1, np.quantile(sizes, 0.95, axis=0) / sizes))  # a jolt counts little
        both, predicted, moved = (
            np.bincount(episodes, (weights * a * b).sum(axis=1), count) + 1e-12
            for a, b in ((steps, expected), (expected, expected), (steps, steps))
        )
        reliable = known & (both > 0.6 * np.sqrt(predicted * moved))
        if reliable.sum() < 0.75 * known.sum():
            return np.full(count, np.nan)
        paces *= np.where(reliable, both / predicted, 1)
        paces /= np.median(paces)
        if np.ptp(np.log(paces)) < SAME_RATE or np.log(both[reliable] / predicted[reliable]).std() < 0.03:
            break
    return np.where(reliable, np.log(paces), np.nan)


def _factor(demos: Demonstrations, fast: np.ndarray, slow: np.ndarray, apart: float) -> int | None:
    """The downsampling after which the two groups have one pace, if any has. Momentum hides part of it."""
    numbers = spread_out(fast, 10), spread_out(slow, 10)
    sample = demos[np.concatenate(numbers)]
    first, second = np.split(np.arange(len(sample)), [len(numbers[0])])
    left = {}
    for factor in range(max(2, int(np.exp(apart))), int(np.exp(apart)) + 4):
        if min(len(sample[i]) for i in first) < factor:
            break
        if (motion := Motion.of(downsample(sample, factor, first.tolist()))) is not None:
            left[factor] = abs(np.nan_to_num(_apart(_paces(motion), first, second), nan=np.inf))
    best = min(left, key=left.__getitem__, default=None)
    return best if best is not None and left[best] < SAME_RATE else None
