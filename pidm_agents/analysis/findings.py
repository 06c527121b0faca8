"""A fault of demonstrations, and its repair."""

from collections.abc import Iterable
from dataclasses import dataclass

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.selection import number_ranges


@dataclass(frozen=True)
class Repair:
    """What `pidm convert` is to do: first the readers' options, then its own. The default does nothing."""

    shift_actions: int = 0
    end_at: tuple[int, float] | None = None
    trim_idle: bool = False
    drop: tuple[int, ...] = ()
    split_at_resets: bool = False
    downsample: tuple[int, ...] = ()  # the episodes of which one row in `factor` is kept
    factor: int = 1


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong. `episodes` are the numbers of those affected; empty means all."""

    kind: str  # see the table in docs/analysis.md
    problem: str
    fix: str
    episodes: tuple[int, ...] = ()
    repair: Repair = Repair()


def to_leave_out(kind: str, problem: str, lead: str, numbers: Iterable[int], count: int) -> Fault:
    """A fault whose repair drops its episodes, unless they are all `count`. `lead` opens the advice."""
    if len(episodes := tuple(numbers)) == count:
        return Fault(kind, problem, f"{lead} fix the recorder and record again.", episodes)
    fix = f"{lead} leave out the episodes numbered {number_ranges(episodes)}, counting from 0."
    return Fault(kind, problem, fix, episodes, Repair(drop=episodes))


def named(demos: Demonstrations, numbers: list[int]) -> str:
    """The names of the first three of these episodes, for a message."""
    more = f" and {len(numbers) - 3} more" if len(numbers) > 3 else ""
    return ", ".join(demos[number].name for number in numbers[:3]) + more
