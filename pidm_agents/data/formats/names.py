"""Choosing a file's columns or keys by name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pidm_agents.base.messages import unknown
from pidm_agents.data.alignment import listed

Names = str | int | Sequence[str | int]
"""A name, a pattern such as ``"joint_*"``, several joined by commas, or a list of them."""

Choice = Names | bool | None
"""`None` takes the usual names, and `False` takes nothing."""

# The usual names, as regexes of their plain forms.
EPISODE = r"(episode|ep|trajectory|traj|demo)(_?(id|index|idx|number|num|no))?"
STEP = r"(time_?)?step(_?(id|index|idx))?|frame_(index|idx)"
TIME = r"(t|time|time_?stamp|elapsed(_time)?)(_?[(\[]?(s|sec|seconds|[mun]s)[)\]]?)?|frame|tick"
FIRST = r"is_first|episode_start"
REWARD = r"rews?|(next\.)?rewards?"
TERMINATED = r"(next\.)?dones?|(is_)?terminals?|terminated|terminations"
END_FLAGS = rf"{TERMINATED}|truncated|truncations|timeouts?|is_last"
LENGTHS = r"((episode|ep|trajectory|traj|path|seq)_)?len(gth)?s"
PADDING = r"is_?pad(ded|ding)?|padded|padding"

# Words that show a column to describe the observations or actions, and not to be one of them.
_FLAG_WORDS = {
    "observations": rf"{PADDING}|pad(ding)?_masks?",
    "actions": rf"{PADDING}|mask(s|ed)?|valid|log_?p(robs?)?|dist_inputs|^actions?_(pad|time_?stamps?)$",
}


@dataclass(frozen=True)
class Selection:
    """The options that say which of a file's arrays or columns play each role."""

    observations: Choice = None
    actions: Choice = None
    rewards: Choice = None
    episode: Choice = None
    done: Choice = None
    step: Choice = None
    episode_length: int | None = None


def natural_key(name: object) -> tuple[list[str | int], str]:
    """A sort key that puts ``obs_10`` after ``obs_9``."""
    parts = re.split(r"(\d+)", str(name))
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(parts)], str(name)


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in natural order, but for hidden files and editors' temporary ones."""
    return sorted((entry for entry in folder.iterdir() if entry.name[0] not in ".~"), key=natural_key)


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


def split_names(names: Choice) -> list[str]:
    """Each of the names that an option holds. `None` and `False` hold none."""
    if names is None or names is False:
        return []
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


def select(available: Sequence[str], wanted: Choice, option: str, where: object) -> list[str]:
    """The names that `wanted` picks, in its order."""
    chosen = []
    for name in [wanted] if isinstance(wanted, str) and wanted in available else split_names(wanted):
        if not (found := matching(available, name)):
            raise ValueError(f"{where}, {option}=: {unknown('name', name, available)}")
        chosen += without_flags(found, option) or found
    return chosen


def without_flags(names: list[str], option: str) -> list[str]:
    """`names` less those that only describe the ``observations`` or ``actions``, such as their masks."""
    if option not in _FLAG_WORDS:
        return names
    about = re.compile(rf"(?<![a-z])({_FLAG_WORDS[option]})(?![a-z])")
    return [name for name in names if not about.search(plain(name))]


def usual_names(available: Iterable[str], usual: str) -> list[str]:
    """The names whose plain form matches the regex `usual`."""
    return in_order([name for name in available if is_usual(name, usual)])


def is_usual(name: str, usual: str) -> bool:
    """Whether a name's plain form matches the regex `usual`."""
    return bool(re.fullmatch(usual, plain(name)))


def choose(available: Sequence[str], wanted: Choice, usual: str, option: str, where: object) -> list[str]:
    """The names that `wanted` picks or, by default, those whose plain form matches the regex `usual`.

    Neither a pattern nor the default takes a padding flag or a mask for an action, unless it is asked for.
    """
    if wanted is None:
        return without_flags(usual_names(available, usual), option)
    return select(available, wanted, option, where)


def choose_one(
    available: Sequence[str], wanted: Choice, usual: str, option: str, where: object
) -> str | None:
    """As `choose`, where more than one name would be ambiguous."""
    found = choose(available, wanted, usual, option, where)
    if len(found) > 1:
        raise ValueError(f"{where} has {listed(found)}; say which to use, as in {option}={found[0]}")
    return found[0] if found else None


def no_actions(where: object, unused: Sequence[str]) -> ValueError:
    """The error for a file in which one of the `unused` names may be that of the actions."""
    return ValueError(
        f"{where} has no usual key for actions, but has {listed(unused)}; "
        "name it with actions=KEY, or pass actions=false to read observations alone"
    )


def unnamed_actions(path: Path, width: int) -> ValueError:
    """The error for a table without a header whose actions were not given."""
    return ValueError(
        f"{path} has {width} unnamed columns; say which are the actions, as in actions=-1 for the last, "
        "or pass actions=false to read observations alone"
    )


def are_numbers(wanted: Choice) -> bool:
    """Whether an option gives columns by their indices or ranges, as in ``-1`` or ``"0:4"``."""
    words = split_names(wanted)
    return bool(words) and all(re.fullmatch(r"-?\d+|(-?\d+)?(:(-?\d+)?){1,2}", word) for word in words)


def indices(wanted: Choice, width: int, option: str, path: Path) -> list[int]:
    """The columns that indices and ranges pick, counted from 0."""
    columns, chosen = range(width), []
    for name in split_names(wanted):
        try:
            bounds = [int(bound) if bound.strip() else None for bound in name.split(":")]
            found = list(columns[slice(*bounds)]) if ":" in name else [columns[int(name)]]
        except (ValueError, IndexError, TypeError):
            found = []
        if not found:
            raise ValueError(
                f"{path} has columns 0 to {width - 1}, so {option}={name} names none; "
                "give an index such as -1, or a range such as 0:2"
            )
        chosen += found
    return chosen
