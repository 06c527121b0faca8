"""When a bag's rows fall, and which of its topics were silent meanwhile. Times are nanoseconds."""

import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.rosbag_streams import Stream

_SILENT_SECONDS, _SILENT_INTERVALS = 0.5, 5  # a silence is longer than both
_LATE_SHARE = 0.2  # of a recording, that may pass before its last topic starts


def row_times(
    file: Path, streams: Sequence[Stream], rate: float, max_silence: float | None, budget: Budget
) -> np.ndarray:
    """The time of each row: from when every column has a value until the last message."""
    starts = {s: {column: min(s.times[column]) for column in s.columns} for s in streams}
    latest = max(streams, key=lambda s: max(starts[s].values()))
    first, start = min(min(own.values()) for own in starts.values()), max(starts[latest].values())
    end = max(stream.last for stream in streams)
    late = _culprit(latest, [column for column, time in starts[latest].items() if time == start])
    seconds = max(end - start, 0) / 1e9
    count = int(min((seconds + 1e-9) * rate, 1e18)) + 1
    width = sum(len(stream.columns) for stream in streams) + 1
    budget.take_bytes(8 * count * width, f"{file}, {seconds:.4g} s at rate={rate:g},")
    if count < 2:
        raise ValueError(
            f"{file} has only {seconds:.3g} s after {late} starts, which is under two rows at "
            f"rate={rate:g}; leave out that topic or this bag"
        )
    if start - first > max(1e9 * (max_silence or _SILENT_SECONDS), _LATE_SHARE * (end - first)):
        warnings.warn(
            f"{file}: {late} is silent for the first {(start - first) / 1e9:.3g} s, which are left out, and "
            f"{seconds:.3g} s remain; publish it from the start, or raise max_silence",
            stacklevel=2,
        )
    for stream in streams:
        found = {c: _silence(np.asarray(stream.times[c]), start, end, max_silence) for c in stream.columns}
        if silences := {column: silence for column, silence in found.items() if silence}:
            length, since = max(silences.values())
            silent = _culprit(stream, sorted(silences, key=silences.__getitem__, reverse=True))
            warnings.warn(
                f"{file}: {silent} is silent for {length:.3g} s from {since:.3g} s on, and those rows repeat "
                "its last message; if it is sent only on a change, raise max_silence",
                stacklevel=2,
            )
    return start + np.round(np.arange(count) * (1e9 / rate)).astype(np.int64)


def _silence(times: np.ndarray, start: int, end: int, limit: float | None) -> tuple[float, float] | None:
    """The length and the beginning of a column's longest silence, in seconds, if it is too long."""
    beats = np.unique(np.append(times[times < end], end))
    gaps = np.sort(np.diff(beats)) / 1e9
    usual = gaps[(len(gaps) - 1) // 2] if len(gaps) > 1 else 0
    seconds = np.maximum(beats - start, 0) / 1e9
    held = np.diff(seconds)
    too_long = held.max() > (limit or max(_SILENT_SECONDS, _SILENT_INTERVALS * usual))
    return (held.max(), seconds[held.argmax()]) if too_long else None


def _culprit(stream: Stream, columns: Collection[str]) -> str:
    """The topic, or the first of `columns` if its others are not at fault."""
    return stream.topic if len(columns) == len(stream.columns) else next(iter(columns))
