"""Arrays shaped (episodes, steps, width), where short episodes may be padded to the longest."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import splitting
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import LENGTHS, PADDING, TERMINATED, choose, listed, plain
from pidm_agents.data.trees import Tree

_VALID = r"masks?|(is_)?valids?|(valid|attention)_masks?"


def has_episode_axis(
    states: Tree,
    actions: np.ndarray | None,
    rewards: np.ndarray | None,
    ids: np.ndarray | None,
    flags: Mapping[str, np.ndarray],
    named: bool,
    path: Path,
) -> bool:
    """Whether a row is an episode, and not a step with stacked frames. `named`: the user chose the flags.

    The shapes are only a guess, so ids and end flags that the file gives for each row come first.
    """
    if actions is None or actions.ndim < 2 or actions.shape[1] < 2:
        return False
    count, steps = actions.shape[:2]
    shapes = [leaf.shape for _, leaf in trees.leaves(states)]
    if not all(len(s) >= 3 and s[0] == count and s[1] - steps in (0, 1) for s in shapes):
        return False
    if any(a is not None and a.size == count * steps for a in (rewards, ids, *flags.values())):
        return True
    if ids is not None and ids.size == count:
        return len(np.unique(ids)) == count
    vectors = actions.ndim == 2 and actions.dtype.kind == "f"  # else whole episodes, or chunks of actions
    by_row = {key: flag.ravel() != 0 for key, flag in flags.items() if flag.size == count}
    flagged = int(np.any(list(by_row.values()), axis=0).sum())
    if by_row and (named or (vectors and flagged < count)):
        return False
    if 0 < flagged < count / 2:  # most episodes would have their outcome flagged
        warnings.warn(
            f"{path}: each row was read as a step, as {listed(by_row)} marks some of them as ends; "
            "pass done=false if each row is a whole episode",
            stacklevel=2,
        )
        return False
    if vectors and rewards is not None and rewards.size == count:
        return False
    if vectors and not by_row:
        warnings.warn(
            f"{path} was read as {count:,} episodes of {steps:,} steps, from its shapes alone; if each row "
            "is a step with stacked frames, mark the episodes or give episode_length=",
            stacklevel=2,
        )
    return True


def recorded_steps(
    keys: Sequence[str], read: Callable[[str], np.ndarray], shape: tuple[int, ...], path: Path
) -> np.ndarray:
    """Each episode's steps before its padding, from the file's lengths, padding flags or mask."""
    count, steps = shape[:2]
    for key in choose(keys, None, f"{LENGTHS}|((actions?|obs)_)?({PADDING})|{_VALID}", "", path):
        values = read(key)
        if values.dtype.kind not in "biuf":
            continue
        if re.fullmatch(LENGTHS, plain(key)) and values.size == count:
            lengths = values.ravel()
            if not np.isin(lengths, np.arange(1, steps + 2)).all():
                raise ValueError(f"{path}, key {key!r}, needs lengths from 1 to {steps:,}; save it again")
            return np.minimum(lengths.astype(int), steps)
        if values.shape[:2] == (count, steps) and values.size == count * steps:
            real = (values.reshape(count, steps) == 0) == bool(re.search(PADDING, plain(key)))
            if real[:, 0].all() and (real[:, 1:] <= real[:, :-1]).all():
                return real.sum(axis=1)
    return np.full(count, steps)


def from_episode_axis(
    states: Tree,
    actions: np.ndarray,
    rewards: np.ndarray | None,
    flags: Mapping[str, np.ndarray],
    lengths: np.ndarray,
    path: Path,
    budget: Budget,
) -> Demonstrations:
    """A row holds several episodes where its flags say so, as a vector environment records them."""
    count, steps = actions.shape[:2]
    if rewards is not None and len(rewards) != count:
        raise ValueError(f"{path} has rewards for {len(rewards)} of its {count} episodes")
    budget.take_episodes(count, path)
    last, terminal = np.zeros((2, count, steps), bool)
    for key, flag in flags.items():
        if flag.size in (count, count * steps):
            terminal |= (flag.reshape(count, -1) != 0) & bool(re.fullmatch(TERMINATED, plain(key)))
        if flag.size == count * steps:
            last |= flag.reshape(count, steps) != 0
    episodes: list[Episode] = []
    for row, length in enumerate(lengths.tolist()):
        seen, taken = trees.take(states, row), actions[row]
        for end in np.flatnonzero(last[row, : length - 1]) + 1:
            blank = not any(leaf[end + 1 :].any() for _, leaf in trees.leaves(seen))
            if blank and not taken[end:].any():  # zeros after a flag are padding
                length = end
                break
        ends = splitting.ends_from_flags(last[row, :length] & ~np.append(last[row, 1:length], False))
        budget.take_episodes(len(ends) - 1, path)
        for span in splitting.spans(ends):
            final = trees.length(seen) > steps and span.stop == length
            whole = span.stop - span.start == steps
            episodes.append(
                Episode(
                    trees.take(seen, slice(span.start, span.stop + final)),
                    taken[span],
                    None
                    if rewards is None
                    else rewards[row]
                    if whole or rewards.ndim < 2
                    else rewards[row, span],
                    terminal[row, span.stop - 1],
                    f"{path}, episode {len(episodes)}",
                )
            )
    return Demonstrations(episodes)
