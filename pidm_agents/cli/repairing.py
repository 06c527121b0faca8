"""The ``pidm convert`` command that repairs what ``pidm check`` found."""

import json
import shlex
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from pidm_agents.cli.options import parse_pairs

if TYPE_CHECKING:
    from pidm_agents.analysis.findings import Repair


def repair_command(
    repairs: list["Repair"], episodes: int, source: str, published: str | None, read: list[str]
) -> str | None:
    """One line for a POSIX shell, or `None` if it would do nothing. `read` has the user's own options."""
    from pidm_agents.data.published import PUBLISHED
    from pidm_agents.data.selection import number_ranges

    applied = {**(PUBLISHED[published].options if published else {}), **parse_pairs(read)}
    options, flags = dict[str, object](), list[str]()
    dropped = {number for repair in repairs for number in repair.drop}
    if 0 < len(dropped) < episodes:
        flags += ["--drop", number_ranges(dropped)]
    for repair in repairs:
        if repair.shift_actions:
            options["shift_actions"] = (applied.get("shift_actions") or 0) + repair.shift_actions
        if repair.end_at:
            options.setdefault("end_at", repair.end_at)
        if repair.trim_idle and not applied.get("trim_idle"):
            options["trim_idle"] = True
        if repair.split_at_resets:
            flags.append("--split-at-resets")
        if repair.downsample:
            flags += ["--downsample", f"{number_ranges(repair.downsample)}:{repair.factor}"]
    if not (options or flags):
        return None
    pairs = [pair for pair in read if not parse_pairs([pair]).keys() & options.keys()]
    pairs += [f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in options.items()]
    paths = (
        f"./{path}" if path.startswith("-") else path for path in (published or source, _free_name(source))
    )
    return shlex.join(["pidm", "convert", *paths, *(w for pair in pairs for w in ("--read", pair)), *flags])


def _free_name(source: str) -> str:
    """A file that does not exist: in the current folder or, if that is within `source`, beside it."""
    origin = Path(source).resolve()
    folder = origin.parent if Path.cwd().is_relative_to(origin) else Path()
    names = (folder / f"{origin.stem}_repaired{number if number > 1 else ''}.npz" for number in count(1))
    return str(next(name for name in names if not name.exists()))
