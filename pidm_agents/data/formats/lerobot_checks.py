"""Checks of a LeRobot dataset's episodes against its metadata and each other: counts, timing and tasks."""

import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pidm_agents.base.messages import counted
from pidm_agents.data.alignment import first_few
from pidm_agents.data.formats.lerobot_meta import Metadata
from pidm_agents.data.formats.limits import MAX_EPISODES

_GAP = 1.5  # times an episode's usual interval
_JUMP = 3  # times the largest change of a column in any step without a gap
_OTHER_RATE, _UNUSABLE_RATE = 0.1, 0.25  # shares of the dataset's rate: to report, and to leave out

Rows = Mapping[int, np.ndarray]
"""The rows of each episode, in the order of play."""


class Fault(NamedTuple):
    """A description that follows the dataset's path, and the episodes that it makes unfit to learn from."""

    text: str
    unfit: Sequence[int] = ()


def with_files(meta: Metadata, episodes: Iterable[int]) -> str:
    """Missing episodes, each with the file that should hold it."""
    numbers, shown = list(episodes), 8
    files = {number: meta.data_file(number) for number in numbers[:shown]}
    labels = (f"{n} ({file.relative_to(meta.root)})" if (file := files.get(n)) else n for n in numbers)
    return first_few(labels, shown)


def task_names(meta: Metadata, tasks: Iterable[int]) -> str:
    """Tasks by their index and their text."""
    return first_few(f"{n} ({meta.tasks[n][:60]!r})" if n in meta.tasks else n for n in sorted(tasks))


def report(meta: Metadata, rows: Rows, faults: Sequence[Fault], keep_all: bool) -> set[int]:
    """Warn of each fault, and return the episodes to leave out. Raise if that is all of them."""
    unfit = set() if keep_all else {number for fault in faults for number in fault.unfit}
    if unfit and unfit >= rows.keys():
        found = "; it also ".join(fault.text for fault in faults if fault.unfit)
        raise ValueError(f"{meta.path} {found}; to read episodes as they are, name them in episodes=")
    for text, episodes in faults:
        outcome = "the rows that are there were read as they are"
        if episodes and not keep_all:
            outcome = f"episode {first_few(episodes)} was left out, and is read only if episodes= names it"
        warnings.warn(f"{meta.path} {text}; {outcome}", stacklevel=2)
    return unfit


def count_faults(meta: Metadata, counts: Mapping[int, int], everything: bool) -> list[Fault]:
    """Compare each episode's number of rows with the metadata. With `everything`, none should be missing."""
    total, frames = int(meta.info.get("total_episodes") or 0), meta.info.get("total_frames")
    faults = []
    expected = meta.episodes or (range(min(total, MAX_EPISODES)) if len(counts) < total else ())
    if everything and (missing := [number for number in expected if number not in counts]):
        faults.append(Fault(f"is missing {counted(len(missing), 'episode')}: {with_files(meta, missing)}"))
    if meta.episodes and (extra := [number for number in counts if number not in meta.episodes]):
        text = f"has {counted(len(extra), 'episode')} that its metadata does not list: {first_few(extra)}"
        faults.append(Fault(text, extra if len(extra) < len(counts) else ()))
    wrong = {n: (have, said) for n, have in counts.items() if (said := meta.length(n)) and have != said}
    if wrong:
        cause = "frames missing" if any(have < said for have, said in wrong.values()) else "extra frames"
        lengths = (f"episode {n} has {have:,} of {said:,}" for n, (have, said) in wrong.items())
        faults.append(Fault(f"has {cause}: {first_few(lengths)}"))
    if everything and not faults:
        for have, said, noun in [(len(counts), total, "episode"), (sum(counts.values()), frames, "frame")]:
            if said and have != said:
                cause = "some are missing" if have < said else "some are extra"
                faults.append(
                    Fault(f"has {counted(have, noun)}, but its info.json says {said:,}, so {cause}")
                )
    return faults


def timing_faults(
    meta: Metadata, rows: Rows, clocks: Mapping[str, np.ndarray], signals: Sequence[np.ndarray]
) -> list[Fault]:
    """Find dropped frames and other rates. `signals` are the columns of the observations and the actions."""
    dropped, unordered, rates = {}, [], {}
    for number, own in rows.items():
        lost = np.zeros(len(own) - 1)  # frames, after each row
        if "frame_index" in clocks:
            lost = np.nan_to_num(np.maximum(np.diff(clocks["frame_index"][own].astype(float)) - 1, 0))
        if "timestamp" in clocks and (steps := np.diff(clocks["timestamp"][own].astype(float))).any():
            if not (steps > 0).all() or steps.max() == math.inf:
                unordered.append(number)
            else:
                usual = np.sort(steps)[(len(steps) - 1) // 2]
                rates[number] = 1 / steps[steps <= _GAP * usual].mean()
                lost = lost if lost.any() else np.where(steps > _GAP * usual, np.round(steps / usual) - 1, 0)
        if lost.any():
            dropped[number] = lost
    faults = []
    if dropped:
        gaps = first_few(f"episode {number} ({int(lost.sum()):,})" for number, lost in dropped.items())
        faults.append(
            Fault(f"has gaps where frames were dropped, in {gaps}", _jumping(rows, dropped, signals))
        )
    if unordered:
        faults.append(Fault(f"has timestamps that stall or go back, in episode {first_few(unordered)}"))
    return faults + _rate_faults(meta.info.get("fps"), rates)


def _jumping(rows: Rows, dropped: Mapping[int, np.ndarray], signals: Sequence[np.ndarray]) -> list[int]:
    """The episodes in which a signal jumps over a gap. A gap where idle frames were cut does no harm."""
    before, after = (np.concatenate([own[part] for own in rows.values()]) for part in np.s_[:-1, 1:])
    is_gap = np.concatenate([dropped.get(n, np.zeros(len(own) - 1)) > 0 for n, own in rows.items()])
    jumps = np.zeros(len(is_gap), bool)
    for signal in signals if not is_gap.all() else ():
        columns = signal.reshape(len(signal), -1).astype(float)
        change = np.nan_to_num(np.abs(columns[after] - columns[before]))
        largest = change[~is_gap].max(axis=0)
        jumps |= ((change > _JUMP * largest) & (largest > 0)).any(axis=1)
    owners = np.repeat(list(rows), [len(own) - 1 for own in rows.values()])
    return np.unique(owners[jumps]).tolist()


def _rate_faults(declared: float | None, rates: Mapping[int, float]) -> list[Fault]:
    """An episode at another rate than most of the rest would teach another speed."""
    if not rates:
        return []
    median = sorted(rates.values())[len(rates) // 2]
    fps = declared or median
    other = {number: rate for number, rate in rates.items() if abs(rate / fps - 1) > _OTHER_RATE}
    usual = fps if len(other) <= len(rates) / 2 else median
    unfit = [number for number, rate in rates.items() if abs(rate / usual - 1) > _UNUSABLE_RATE]
    shown = first_few(f"episode {number} at {rate:.3g}" for number, rate in other.items())
    return [Fault(f"has a rate of {fps:.3g} fps, but its timestamps put {shown}", unfit)] if other else []


def check_one_task(meta: Metadata, rows: Iterable[np.ndarray], tasks: np.ndarray) -> None:
    """Raise if the episodes are of different tasks.

    Texts that differ only in case or punctuation are one task. So are the stages that episodes pass through,
    even if some episodes skip some.
    """
    indices = [np.unique(tasks[own]).tolist() for own in rows]
    words = {n: tuple(re.findall(r"\w+", text.casefold())) for n, text in meta.tasks.items()}
    stages = sorted({frozenset(words.get(n, n) for n in own) for own in indices}, key=len)
    if not all(fewer <= more for fewer, more in pairwise(stages)):
        every = {n for own in indices for n in own}
        raise ValueError(
            f"{meta.path} mixes {len(every)} tasks, which a policy cannot tell apart: "
            f"{task_names(meta, every)}; pick one with task={min(every)}, or keep them all with task='*'"
        )
