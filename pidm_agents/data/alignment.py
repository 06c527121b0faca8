"""Lining up named columns. Wherever two named things meet, `column_order` decides which column is which."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

_ROLE = re.compile(r"((obs|observations?|states?|acts?|actions?)(_|$))*")


def column_order(given: Iterable[object], wanted: Iterable[object], what: str) -> np.ndarray | None:
    """Returns the indices that put columns named `given` in the order of `wanted`: ``rows[..., order]``.

    Returns `None` if they are in that order already, or if either side has no names, or only positions such
    as ``obs_0, obs_1``. Case, punctuation and a prefix such as ``obs_`` do not matter. Columns of `given`
    that are not wanted are left out. A wanted name that is missing or ambiguous raises a `ValueError`, which
    calls the given columns `what`, as in "the actions of b.csv".
    """
    have, need = [str(name) for name in given], [str(name) for name in wanted]
    if have == need or not have or not need or (are_positions(have) and are_positions(need)):
        return None
    for spelling in (str, _without_role):
        places = _places(have, need, spelling)
        order = [found[0] for found in places if len(found) == 1]
        if len(set(order)) == len(need):
            return None if order == list(range(len(have))) else np.array(order)
    if are_positions(have) or are_positions(need):
        return None
    if missing := [name for name, found in zip(need, places, strict=True) if not found]:
        raise ValueError(
            f"{what} lack {listed(missing)}: their columns are {listed(have)}, but {listed(need)} are "
            "expected; give the same columns the same names, in the file or by reading it with "
            "observation_names= or action_names="
        )
    raise ValueError(
        f"{what} cannot be matched by name: their columns are {listed(have)}, and {listed(need)} are "
        "expected; give each column a name of its own"
    )


def key_order(given: Sequence[str], space: spaces.Space, what: str) -> np.ndarray | None:
    """As `column_order`, for flat rows that stand for values of a `Dict` space.

    A column belongs to the key that its name starts with, as ``pos[0]`` and ``obs_pos_x`` belong to ``pos``.
    A key's columns go by their numbers, if nothing else tells them apart. Names of no key stay in place,
    unless others show that the keys are in another order.
    """
    if not isinstance(space, spaces.Dict):
        return None
    widths = {path: int(np.prod(part.shape or ())) for path, part in named_leaves(space)}
    expected = [key for key, width in widths.items() for _ in range(width)]
    if len(given) != len(expected) or are_positions(given):
        return None
    owners = [_owner(name, list(widths)) for name in given]
    if all(owner in (None, key) for owner, key in zip(owners, expected, strict=True)):
        order = np.arange(len(given))
    elif all(owners.count(key) == width for key, width in widths.items()):
        order = np.argsort([expected.index(str(owner)) for owner in owners], kind="stable")
    else:
        keys = ", ".join(f"{key!r} ({width})" for key, width in widths.items())
        raise ValueError(
            f"{what} have the columns {listed(given)}, which do not fit the space's keys and widths: {keys}; "
            "start each column's name with its key"
        )
    for key, columns in zip(widths, np.split(order, np.cumsum(list(widths.values()))[:-1]), strict=True):
        stems = {(owners[column], re.sub(r"\d+", "#", _normalised(given[column]))) for column in columns}
        if len(stems) == 1 and owners[columns[0]] == key:
            columns[:] = sorted(columns, key=lambda column: [*map(int, re.findall(r"\d+", given[column]))])
    return None if (np.diff(order) > 0).all() else order


def first_few(items: Iterable[object], count: int = 8) -> str:
    """The first `count` items, and how many more there are, for a message."""
    rest = iter(items)
    shown = ", ".join(map(str, islice(rest, count)))
    return f"{shown} and {more:,} more" if (more := sum(1 for _ in rest)) else shown


def listed(names: Iterable[str]) -> str:
    """The first few names in quotes, for a message."""
    return first_few((repr(name[:40]) for name in names), 12) or "nothing"


def numbered(name: str, width: int) -> list[str]:
    """A name for each of the `width` columns that `name` stands for."""
    return [name] if width == 1 else [f"{name}[{i}]" for i in range(width)]


def named_leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf of nested arrays, spaces or HDF5 groups, in stored order, with a path such as ``arm/pos``."""
    if isinstance(tree, Mapping | tuple | spaces.Tuple):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named_leaves(child, f"{prefix}{key}/")
    else:
        yield prefix.removesuffix("/"), tree


def _owner(name: str, keys: list[str]) -> str | None:
    """The longest key that `name` starts with, after any prefix such as ``obs_``."""
    words = _normalised(name).split("_")
    prefix = len(words) - len(_without_role(name).split("_"))
    for start in range(prefix, -1, -1):  # a key may itself be such a prefix, as "state" is
        rest = "_".join(words[start:])
        if found := [key for key in keys if f"{rest}_".startswith(f"{_normalised(key)}_")]:
            return max(found, key=len)
    return None


def _places(have: list[str], need: list[str], spelling: Callable[[str], Hashable]) -> list[list[int]]:
    """For each needed name, the columns that are spelled like it."""
    columns = defaultdict(list)
    for column, name in enumerate(have):
        columns[spelling(name)].append(column)
    return [columns[spelling(name)] for name in need]


def _normalised(name: str) -> str:
    """A name in lower case, with one underscore between its words and numbers."""
    return "_".join(re.findall(r"\d+|[^\W\d_]+", name.casefold()))


def _without_role(name: str) -> str:
    """A normalised name without a prefix that only says that it is an observation or an action."""
    return _ROLE.sub("", _normalised(name), count=1)


def are_positions(names: Sequence[str]) -> bool:
    """Whether names only count their columns, from 0 or 1, and so say nothing of what they hold."""
    words = [_without_role(name) for name in names]
    counts = [int(word) if word.isdecimal() else None for word in words]
    return words == [""] or any(counts == list(range(first, first + len(names))) for first in (0, 1))
