"""Episodes by number, as people type them, and several sets as one."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from pidm_agents.data.demonstrations import Demonstrations, join


def parse_numbers(text: str, count: int, option: str, noun: str = "episode") -> list[int]:
    """The numbers in text such as ``1,4-5,8-``, in order and once each. They count from 0 to `count` - 1."""
    numbers = set[int]()
    for item in re.findall(r"[^\s,]+", re.sub(r"\s*[-–]\s*", "-", text)) or [text]:
        if not (match := re.fullmatch(r"([0-9]{1,18})(-([0-9]{1,18})?)?", item)):
            raise ValueError(f"{option} takes {noun} numbers and ranges, as in 1,4-5, not {item!r}")
        low = int(match[1])
        high = int(match[3]) if match[3] else max(low, count - 1) if match[2] else low
        if high < low:
            raise ValueError(f"{option} has the range {item}, which runs backwards; write {high}-{low}")
        if high >= count:
            raise ValueError(f"{option} names {noun} {high}, but the {noun}s are numbered 0 to {count - 1}")
        numbers.update(range(low, high + 1))
    return sorted(numbers)


def number_ranges(numbers: Iterable[int]) -> str:
    """The text that `parse_numbers` reads as `numbers`."""
    runs = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    return ",".join(
        f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])
        for run in ([number for _, number in pairs] for _, pairs in runs)
    )


def merge(sets: Sequence[Demonstrations]) -> Demonstrations:
    """The episodes of all `sets`, in order. Unlike ``+``, it also refuses sets of other environments."""
    for field in ("task", "env_id"):
        places = {getattr(part, field): part[0].name for part in sets if getattr(part, field)}
        if len(places) > 1:
            (one, first), (other, second) = list(places.items())[:2]
            raise ValueError(f"{first} is of {one}, but {second} is of {other}; keep each task's files apart")
    return join(sets)
