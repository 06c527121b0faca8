"""Warnings about what a LeRobot dataset lacks or mixes: episodes, frames, rates and tasks."""

import math
import warnings
from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np

from pidm_agents.base.messages import counted
from pidm_agents.data.formats.lerobot_meta import Metadata
from pidm_agents.data.formats.limits import MAX_EPISODES

_GAP = 1.5  # times an episode's usual interval
_OTHER_RATE = 0.1  # as a share of the dataset's rate
_SHOWN = 8

Rows = Mapping[int, np.ndarray]
"""The rows of each episode, in the order of play."""


def some(items: Iterable[object]) -> str:
    """The first few items, for a message."""
    rest = iter(items)
    shown = ", ".join(map(str, islice(rest, _SHOWN)))
    return f"{shown} and {more:,} more" if (more := sum(1 for _ in rest)) else shown


def with_files(meta: Metadata, episodes: Iterable[int]) -> str:
    """Missing episodes, each with the file that should hold it."""
    numbers = list(episodes)
    files = {number: meta.data_file(number) for number in numbers[:_SHOWN]}
    return some(f"{n} ({file.relative_to(meta.root)})" if (file := files.get(n)) else n for n in numbers)


def task_names(meta: Metadata, tasks: Iterable[int]) -> str:
    """Tasks by their index and their text."""
    return some(
        f"{task} ({meta.tasks[task][:60]!r})" if task in meta.tasks else task for task in sorted(tasks)
    )


def check_counts(meta: Metadata, rows: Rows, everything: bool) -> None:
    """Hold the episodes and their lengths to the metadata. With `everything`, all of it should be there."""
    total, frames = int(meta.info.get("total_episodes") or 0), meta.info.get("total_frames")
    faults = []
    expected = meta.episodes or (range(min(total, MAX_EPISODES)) if len(rows) < total else ())
    if everything and (missing := [number for number in expected if number not in rows]):
        faults.append(f"is missing {counted(len(missing), 'episode')}: {with_files(meta, missing)}")
    if meta.episodes and (extra := [number for number in rows if number not in meta.episodes]):
        faults.append(f"has {counted(len(extra), 'episode')} that its metadata does not list: {some(extra)}")
    lengths = {n: (len(rows[n]), meta.episodes.get(n, {}).get("length")) for n in rows}
    wrong = {n: (have, said) for n, (have, said) in lengths.items() if isinstance(said, int) and have != said}
    if wrong:
        cause = "frames missing" if any(have < said for have, said in wrong.values()) else "extra frames"
        faults.append(
            f"has {cause}: " + some(f"episode {n} has {a:,} of {b:,}" for n, (a, b) in wrong.items())
        )
    found = sum(map(len, rows.values()))
    if everything and not faults:
        for have, said, noun in [(len(rows), total, "episode"), (found, frames, "frame")]:
            if said and have != said:
                cause = "some are missing" if have < said else "some are extra"
                faults.append(f"has {counted(have, noun)}, but its info.json says {said:,}, so {cause}")
    for fault in faults:
        _warn(f"{meta.path} {fault}; download it again, or name the episodes to read with episodes=")


def check_timing(meta: Metadata, rows: Rows, values: Mapping[str, np.ndarray]) -> None:
    """Find dropped frames, and episodes at another rate than the dataset's."""
    dropped, unordered, rates = [], [], {}
    for number, own in rows.items():
        lost = 0
        if "frame_index" in values:
            lost = int(np.nansum(np.maximum(np.diff(values["frame_index"][own].astype(float)) - 1, 0)))
        if "timestamp" in values and (steps := np.diff(values["timestamp"][own].astype(float))).any():
            if not (steps > 0).all() or steps.max() == math.inf:
                unordered.append(number)
            else:
                usual = np.sort(steps)[(len(steps) - 1) // 2]
                rates[number] = 1 / steps[steps <= _GAP * usual].mean()
                lost = lost or int((np.round(steps[steps > _GAP * usual] / usual) - 1).sum())
        if lost:
            dropped.append(f"episode {number} ({lost:,})")
    advice = "a policy takes every row for one step, so leave them out with episodes="
    if dropped:
        _warn(f"{meta.path} has gaps where frames were dropped, in {some(dropped)}; {advice}")
    if unordered:
        _warn(f"{meta.path} has timestamps that stall or go back, in episode {some(unordered)}; {advice}")
    fps = meta.info.get("fps") or (sorted(rates.values())[len(rates) // 2] if rates else 0)
    if other := [
        f"episode {n} at {rate:.3g}" for n, rate in rates.items() if abs(rate / fps - 1) > _OTHER_RATE
    ]:
        _warn(f"{meta.path} has a rate of {fps:.3g} fps, but its timestamps put {some(other)}; {advice}")


def check_tasks(meta: Metadata, rows: Rows, tasks: np.ndarray) -> None:
    """Warn if the episodes are of different tasks. Episodes that all pass through the same ones are not."""
    kinds = {frozenset(np.unique(tasks[own]).tolist()) for own in rows.values()}
    if len(kinds) > 1:
        every = frozenset().union(*kinds)
        _warn(
            f"{meta.path} mixes {len(every)} tasks, which a policy cannot tell apart: "
            f"{task_names(meta, every)}; pick one with task={min(every)}, or keep them all with task='*'"
        )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
