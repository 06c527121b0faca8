"""The times of a bag's rows, and checks that its topics were published meanwhile. Times are nanoseconds."""

import math
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.rosbag_streams import Stream

_SILENT_SECONDS, _SILENT_INTERVALS = 0.5, 5  # a silence is longer than both
_LATE_SHARE = 0.2  # of a recording, that may pass before its last topic starts
_PERIODIC_MESSAGES = 10  # at least, in a topic that is published at a rate and not on a change


def row_times(
    file: Path,
    observed: Sequence[Stream],
    acted: Sequence[Stream],
    rate: float,
    max_silence: float | None,
    budget: Budget,
) -> np.ndarray:
    """The time of each row: from when every column has a value until the last message."""
    streams = list(dict.fromkeys([*observed, *acted]))
    starts = {s: {column: min(s.times[column]) for column in s.columns} for s in streams}
    latest = max(streams, key=lambda s: max(starts[s].values()))
    first, start = min(min(own.values()) for own in starts.values()), max(starts[latest].values())
    end = max(stream.last for stream in streams)
    late = _label(latest, [column for column, time in starts[latest].items() if time == start])
    seconds, skipped = max(end - start, 0) / 1e9, (start - first) / 1e9
    count = int(min((seconds + 1e-9) * rate, 1e18)) + 1
    width = sum(len(stream.columns) for stream in streams) + 1
    budget.take_bytes(8 * count * width, f"{file}, {seconds:.4g} s at rate={rate:g},")
    if count < 2:
        raise ValueError(
            f"{file} has only {seconds:.3g} s after {late} starts, which is under two rows at "
            f"rate={rate:g}; leave out that topic or this bag"
        )
    if skipped > max(max_silence or _SILENT_SECONDS, _LATE_SHARE * (skipped + seconds)):
        fault = f"{file}: {late} is silent for the first {skipped:.3g} s"
        if any(_changes_before(stream, start) for stream in acted):
            raise ValueError(
                f"{fault}, so the actions in that time would be lost; leave out that topic, or pass "
                f"max_silence={math.ceil(skipped)} to read only the last {seconds:.3g} s"
            )
        warnings.warn(f"{fault}, so the episode is the {seconds:.3g} s after that", stacklevel=2)
    for stream in streams:
        _check_silence(file, stream, stream in observed, start, end, max_silence)
    return start + np.round(np.arange(count) * (1e9 / rate)).astype(np.int64)


def _changes_before(stream: Stream, time: int) -> bool:
    earlier = (np.asarray(stream.values[c])[np.asarray(stream.times[c]) < time] for c in stream.columns)
    return any(len(np.unique(values)) > 1 for values in earlier)


def _check_silence(
    file: Path, stream: Stream, is_observed: bool, start: int, end: int, max_silence: float | None
) -> None:
    """A command holds until the next, as does a value that is sent on a change. A sensor's goes stale."""
    silences = {}
    for column in stream.columns:
        times = np.asarray(stream.times[column])
        times = np.unique(np.append(times[times < end], end))
        intervals = np.sort(np.diff(times)) / 1e9
        usual = intervals[(len(intervals) - 1) // 2] if len(intervals) > 1 else 0
        seconds = np.maximum(times - start, 0) / 1e9
        held = np.diff(seconds)
        if held.max() > (max_silence or max(_SILENT_SECONDS, _SILENT_INTERVALS * usual)):
            silences[column] = held.max(), seconds[held.argmax()], len(intervals) >= _PERIODIC_MESSAGES
    if not silences:
        return
    length, since, _ = max(silences.values())
    silent = _label(stream, sorted(silences, key=silences.__getitem__, reverse=True))
    fault = f"{file}: {silent} is silent for {length:.3g} s from {since:.3g} s on"
    allow = f"if it is sent only on a change, pass max_silence={math.ceil(length)}"
    if is_observed and any(periodic for *_, periodic in silences.values()):
        raise ValueError(f"{fault}, so those rows would hold a stale reading; leave out this bag or, {allow}")
    warnings.warn(f"{fault}, and those rows repeat its last message; {allow}", stacklevel=2)


def _label(stream: Stream, columns: Collection[str]) -> str:
    """The topic if `columns` are all of its columns, or else the first of them."""
    return stream.topic if len(columns) == len(stream.columns) else next(iter(columns))
