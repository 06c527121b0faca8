"""Named arrays with one row a step, as npz, zarr and HDF5 files hold them.

Episodes are marked by ``episode_ends`` (Diffusion Policy), ``episode_starts`` (Stable Baselines),
``indices`` (imitation), an ``episode`` id, end flags such as ``terminals`` and ``timeouts`` (D4RL),
``is_first`` (RLDS) or ``episode_lengths``.
"""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import batched, splitting, terminals
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import (
    END_FLAGS,
    EPISODE,
    LENGTHS,
    REWARD,
    TERMINATED,
    Choice,
    choose,
    choose_one,
    listed,
)
from pidm_agents.data.trees import Tree

OBSERVATIONS = r"obs|observations?|states?"
ACTIONS = r"acts?|actions?"
_MARKS = r"episode_ends|episode_starts|indices"
_FIRST = r"is_first|episode_start"


class LazyArrays(Mapping[str, np.ndarray]):
    """A file's arrays by name. Each is decoded when asked for, so one that is not needed does no harm."""

    def __init__(self, keys: list[str], read: Callable[[str], np.ndarray]) -> None:
        self._keys, self._read = dict.fromkeys(keys), read

    def __getitem__(self, key: str) -> np.ndarray:
        return self._read(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def read_flat(
    arrays: Mapping[str, np.ndarray],
    path: Path,
    budget: Budget,
    *,
    observations: Choice = None,
    actions: Choice = None,
    rewards: Choice = None,
    episode: Choice = None,
    done: Choice = None,
    episode_length: int | None = None,
) -> Demonstrations:
    """Several keys in `observations` give a dict of arrays; several in `actions` are joined."""
    keys = list(arrays)
    if observations is None:
        observations = choose_one(keys, None, OBSERVATIONS, "observations", path) or False
    seen_keys = choose(keys, observations, OBSERVATIONS, "observations", path)
    if not seen_keys:
        raise ValueError(f"{path} has {listed(keys)}; name its observations, as in observations=KEY")
    if actions is None:
        actions = choose_one(keys, None, ACTIONS, "actions", path)
    action_keys = choose(keys, actions, ACTIONS, "actions", path)
    read = functools.cache(arrays.__getitem__)
    # A file of one episode may hold its number, return or outcome, which say nothing of its rows.
    defaults = [
        usual for usual, given in [(REWARD, rewards), (END_FLAGS, done), (EPISODE, episode)] if given is None
    ]
    summaries = {key for key in choose(keys, None, "|".join(defaults), "", path) if read(key).ndim == 0}
    keys = [key for key in keys if key not in summaries]
    reward_key = choose_one(keys, rewards, REWARD, "rewards", path)
    flag_keys = choose(keys, done, END_FLAGS, "done", path)
    id_key = choose_one(keys, episode, EPISODE, "episode", path)
    mark_keys = choose(keys, None, _MARKS, "episode", path)
    other_marks = choose(keys, None, f"{_FIRST}|{LENGTHS}", "episode", path)
    used = {*seen_keys, *flag_keys, *mark_keys, *other_marks, reward_key, id_key}
    if actions is None and (unused := set(keys) - used):
        raise ValueError(
            f"{path} has no usual key for actions, but has {listed(sorted(unused))}; "
            "name it with actions=KEY, or pass actions=false to read observations alone"
        )

    def rows(key: str) -> np.ndarray:
        array = read(key)
        if array.ndim == 0 or len(array) == 0:
            raise ValueError(f"{path}, key {key!r}, has no rows; it needs one row a step")
        if array.dtype.kind not in "biuf" and key != id_key:
            raise ValueError(f"{path}, key {key!r}, holds {array.dtype.name} values; it needs numbers")
        return array

    seen = {key: rows(key) for key in seen_keys}
    states = seen if len(seen) > 1 else seen[seen_keys[0]]
    taken = join_columns({key: rows(key) for key in action_keys}, path)
    paid = None if reward_key is None else rows(reward_key)
    flags = {key: rows(key) for key in flag_keys}
    steps = trees.length(states) if taken is None else len(taken)
    unmarked = episode is None and done is None

    if episode_length is not None:
        ends = splitting.ends_from_length(steps, episode_length, path)
    elif mark_keys and unmarked:
        ends = _marked_ends(mark_keys[0], arrays[mark_keys[0]], steps, path)
    elif (
        unmarked
        and not id_key
        and (stated := _stated_ends({k: read(k) for k in other_marks}, steps)) is not None
    ):
        ends = stated
    elif taken is not None and batched.has_episode_axis(
        states, taken, paid, None if id_key is None else rows(id_key), flags, done is not None, path
    ):
        lengths = batched.recorded_steps(keys, read, taken.shape, path)
        return batched.from_episode_axis(states, taken, paid, flags, lengths, path, budget)
    elif id_key is not None:
        ends = splitting.ends_from_flags(splitting.changes(_one_a_step(rows(id_key), id_key, steps, path)))
    elif flags:
        marks = {key: _one_a_step(flag, key, steps, path).astype(bool) for key, flag in flags.items()}
        last = terminals.last_rows(marks, states, path) if done is None else np.any([*marks.values()], axis=0)
        ends = splitting.ends_from_flags(last)
    elif episode is False:
        ends = np.array([steps])
    else:
        ends = splitting.one_episode(
            steps, path, "name a key with episode= or done=, or give episode_length="
        )
    budget.take_episodes(len(ends), path)
    warn_of_blank_rows(states, taken, path)

    terminated = np.zeros(len(ends), bool)
    for key in choose(flag_keys, None, TERMINATED, "done", path):
        if flags[key].size in (steps, len(ends)):  # a flag a step, or one an episode
            terminated |= flags[key].ravel()[ends - 1 if flags[key].size == steps else slice(None)] != 0
    parts = zip(
        _cut(states, ends, "observations", path),
        _cut(taken, ends, "actions", path),
        _cut(None if paid is None else paid.ravel(), ends, "rewards", path),
        terminated,
        strict=True,
    )
    return Demonstrations([Episode(*part, name=f"{path}, episode {i}") for i, part in enumerate(parts)])


def join_columns(parts: Mapping[str, np.ndarray], where: object) -> np.ndarray | None:
    """Arrays of one length side by side. A single one keeps its shape."""
    if len(parts) <= 1:
        return next(iter(parts.values()), None)
    if len({len(part) for part in parts.values()}) > 1:
        raise ValueError(f"{where}: {listed(parts)} differ in length, so they cannot be joined")
    return np.hstack([part.reshape(len(part), -1) for part in parts.values()])


def warn_of_blank_rows(states: Tree, actions: np.ndarray | None, where: object) -> None:
    """A recorder that stops early leaves zeros in the rows that it had allocated."""
    arrays = [leaf for _, leaf in trees.leaves((states, () if actions is None else actions))]
    if not all(a.dtype.kind in "biuf" and not a[-2:].any() for a in arrays):
        return
    filled = [np.flatnonzero(a.any(axis=tuple(range(1, a.ndim)))) for a in arrays]
    if any(a.dtype.kind == "f" for a in arrays) and (lasts := [rows[-1] for rows in filled if len(rows)]):
        warnings.warn(
            f"{where} holds only zeros from row {max(lasts) + 1:,} on, as if those rows were never written; "
            "cut them off if the recording stopped there",
            stacklevel=2,
        )


def _stated_ends(marks: Mapping[str, np.ndarray], steps: int) -> np.ndarray | None:
    """The ends that flags on first rows give, or lengths that add up to the file's."""
    for key, values in marks.items():
        if values.dtype.kind not in "biuf":
            continue
        if choose([key], None, _FIRST, "", key):
            if values.size == steps:
                return splitting.ends_from_flags(np.roll(values.ravel() != 0, -1))
        elif values.sum() == steps and (values > 0).all() and (values % 1 == 0).all():
            return np.cumsum(values, dtype=np.int64)
    return None


def _one_a_step(values: np.ndarray, key: str, steps: int, path: Path) -> np.ndarray:
    if values.size != steps:
        raise ValueError(
            f"{path}, key {key!r}, has {values.size:,} values for {steps:,} steps; give one a step"
        )
    return values.ravel()


def _marked_ends(key: str, marks: np.ndarray, steps: int, path: Path) -> np.ndarray:
    if key == "episode_starts" and marks.size == steps and np.isin(marks, (0, 1)).all():
        return splitting.ends_from_flags(np.roll(marks.ravel(), -1))
    ends = marks.ravel()
    if key != "episode_ends":  # the rows on which episodes start, with or without row 0
        ends = np.append(ends[ends != 0], steps)
    whole = ends.dtype.kind in "iuf" and len(ends) and ends[-1] == steps and (ends % 1 == 0).all()
    if not whole or not (np.diff(ends.astype(float), prepend=0) > 0).all():
        raise ValueError(
            f"{path}, key {key!r}, does not cut its {steps:,} steps into episodes: it holds "
            f"{np.array2string(marks.ravel(), threshold=6, max_line_width=999)}; "
            "the file may be cut off, so copy or save it again"
        )
    return ends.astype(np.int64)


def _cut(values: Tree, ends: np.ndarray, what: str, path: Path) -> list[Tree]:
    """One piece an episode. Observations may have one more row in each."""
    if values is None:
        return [None] * len(ends)
    counts = {len(leaf) for _, leaf in trees.leaves(values)}
    if what == "observations" and counts == {ends[-1] + len(ends)}:
        ends = ends + np.arange(1, len(ends) + 1)
    elif counts != {ends[-1]}:
        raise ValueError(
            f"{path} has {' and '.join(map(str, sorted(counts)))} {what} for {ends[-1]} steps in "
            f"{len(ends)} episodes; give one a step, and optionally each episode's final observation"
        )
    return [trees.take(values, span) for span in splitting.spans(ends)]
