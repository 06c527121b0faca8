"""Nested arrays, as `Dict` and `Tuple` spaces give them: every leaf has the same first axis."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Tree = Any  # an array, or a dict or tuple of trees


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to the matching leaves of trees of one structure."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, tree[key], *(o[key] for o in others)) for key in tree}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def leaves(tree: Tree, path: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Each leaf with its path, such as ``"['arm'][0]"``. Dict keys come in sorted order."""
    if isinstance(tree, Mapping):
        for key in sorted(tree):
            yield from leaves(tree[key], f"{path}[{key!r}]")
    elif isinstance(tree, tuple):
        for index, part in enumerate(tree):
            yield from leaves(part, f"{path}[{index}]")
    else:
        yield path, tree


def stack(items: Sequence[Tree]) -> Tree:
    """Join single observations along a new first axis."""
    return map_leaves(lambda *values: np.array(values), *items)


def length(tree: Tree) -> int:
    """The size of the first axis."""
    return len(next(leaves(tree))[1])


def take(tree: Tree, index: Any) -> Tree:
    """Index the first axis."""
    return map_leaves(lambda leaf: leaf[index], tree)
