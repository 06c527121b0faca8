"""Episodes by number, as people type them, and several sets as one."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import groupby
from operator import add

from pidm_agents.data.demonstrations import Demonstrations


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
    """The episodes of all `sets`, in order. Unlike ``+``, it refuses other environments and column orders."""
    known = [part for part in sets if part.env_id]
    for part in known[1:]:
        if part.env_id != known[0].env_id:
            raise ValueError(
                f"{part[0].name} is of {part.env_id}, but {known[0][0].name} is of {known[0].env_id}; "
                "merge the episodes of one task"
            )
    labelled = [part for part in sets if part.observation_names]
    for part in labelled[1:]:
        names, others = labelled[0].observation_names, part.observation_names
        for column, (name, other) in enumerate(zip(names, others, strict=False)):
            if name != other and len(names) == len(others) and (name in others or other in names):
                raise ValueError(
                    f"observation column {column} is {name!r} in {labelled[0][0].name}, but {other!r} in "
                    f"{part[0].name}; read all in one order, by naming the columns in --read observations=..."
                )
    return reduce(add, sets)
