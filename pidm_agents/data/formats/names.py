"""Choosing a file's columns or keys by name."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from pidm_agents.base.messages import unknown

Names = str | int | Sequence[str | int]
"""A name, a pattern such as ``"joint_*"``, several joined by commas, or a list of them."""

Choice = Names | bool | None
"""`None` takes the usual names, and `False` takes nothing."""

# The usual names, as regexes of their plain forms.
EPISODE = r"(episode|ep|trajectory|traj|demo)(_?(id|index|idx|number|num|no))?"
REWARD = r"rews?|(next\.)?rewards?"
TERMINATED = r"(next\.)?dones?|(is_)?terminals?|terminated|terminations"
END_FLAGS = rf"{TERMINATED}|truncated|truncations|timeouts?|is_last"


def natural_key(name: object) -> tuple[list[str | int], str]:
    """A sort key that puts ``obs_10`` after ``obs_9``."""
    parts = re.split(r"(\d+)", str(name))
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(parts)], str(name)


def plain(name: object) -> str:
    """A name without the case and spacing that people vary."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


def in_order(names: Sequence[str]) -> list[str]:
    """Names that differ only in their numbers, sorted among their own places; the rest stay put."""
    families: dict[str, list[str]] = {}
    stems = [re.sub(r"\d+", "#", plain(name)) for name in names]
    for stem, name in zip(stems, names, strict=True):
        families.setdefault(stem, []).append(name)
    queues = {stem: iter(sorted(f, key=lambda n: natural_key(plain(n)))) for stem, f in families.items()}
    return [next(queues[stem]) for stem in stems]


def listed(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    names = list(names)
    shown = ", ".join(repr(name[:40]) for name in names[:12]) or "nothing"
    return shown + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def numbered(name: str, width: int) -> list[str]:
    """A name for each of the `width` columns that `name` stands for."""
    return [name] if width == 1 else [f"{name}[{i}]" for i in range(width)]


def split_names(names: Names) -> list[str]:
    """Each of the names that an option holds."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",")]
    return [str(name) for name in names] if isinstance(names, Iterable) else [str(names)]


def matching(available: Sequence[str], name: str) -> list[str]:
    """What one name or pattern picks: itself, else what differs in case and spacing, else its matches."""
    if name in available:
        return [name]
    wanted = plain(name)
    same = [have for have in available if plain(have) == wanted]
    return same or in_order([have for have in available if fnmatchcase(plain(have), wanted)])


def select(available: Sequence[str], wanted: Names, option: str, where: object) -> list[str]:
    """The names that `wanted` picks, in its order."""
    chosen = []
    for name in [wanted] if isinstance(wanted, str) and wanted in available else split_names(wanted):
        if not (found := matching(available, name)):
            raise ValueError(f"{where}, {option}=: {unknown('name', name, available)}")
        chosen += found
    return chosen


def choose(available: Sequence[str], wanted: Choice, usual: str, option: str, where: object) -> list[str]:
    """The names that `wanted` picks or, by default, those whose plain form matches the regex `usual`."""
    if wanted is False:
        return []
    if wanted is None:
        return in_order([name for name in available if re.fullmatch(usual, plain(name))])
    return select(available, wanted, option, where)


def choose_one(
    available: Sequence[str], wanted: Choice, usual: str, option: str, where: object
) -> str | None:
    """As `choose`, where more than one name would be ambiguous."""
    found = choose(available, wanted, usual, option, where)
    if len(found) > 1:
        raise ValueError(f"{where} has {listed(found)}; say which to use, as in {option}={found[0]}")
    return found[0] if found else None
