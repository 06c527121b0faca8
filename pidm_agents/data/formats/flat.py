"""Named arrays with one row a step, as npz, zarr and HDF5 files hold them.

Episodes are marked by ``episode_ends`` (Diffusion Policy), ``episode_starts`` (Stable Baselines),
``indices`` (imitation), an ``episode`` id, or end flags such as ``terminals`` and ``timeouts`` (D4RL).
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import splitting
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import (
    END_FLAGS,
    EPISODE,
    REWARD,
    TERMINATED,
    Choice,
    choose,
    choose_one,
    listed,
)
from pidm_agents.data.trees import Tree

_OBSERVATIONS = r"obs|observations?|states?"
_ACTIONS = r"acts?|actions?"
_MARKS = r"episode_ends|episode_starts|indices"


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
        observations = choose_one(keys, None, _OBSERVATIONS, "observations", path) or False
    seen_keys = choose(keys, observations, _OBSERVATIONS, "observations", path)
    if not seen_keys:
        raise ValueError(f"{path} has {listed(keys)}; name its observations, as in observations=KEY")
    if actions is None:
        actions = choose_one(keys, None, _ACTIONS, "actions", path)
    action_keys = choose(keys, actions, _ACTIONS, "actions", path)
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
    if actions is None and (unused := set(keys) - {*seen_keys, *flag_keys, *mark_keys, reward_key, id_key}):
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

    if episode_length is not None:
        ends = splitting.ends_from_length(steps, episode_length, path)
    elif mark_keys and episode is None and done is None:
        ends = _marked_ends(mark_keys[0], arrays[mark_keys[0]], steps, path)
    elif _has_episode_axis(states, taken):
        return _from_episode_axis(states, taken, paid, path, budget)
    elif marks := [
        *([] if id_key is None else [splitting.changes(_one_a_step(rows(id_key), id_key, steps, path))]),
        *(_one_a_step(flag, key, steps, path).astype(bool) for key, flag in flags.items()),
    ]:
        ends = splitting.ends_from_flags(marks[0] if id_key is not None else np.any(marks, axis=0))
    elif episode is False:
        ends = np.array([steps])
    else:
        ends = splitting.one_episode(
            steps, path, "name a key with episode= or done=, or give episode_length="
        )
    budget.take_episodes(len(ends), path)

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


def _has_episode_axis(states: Tree, actions: np.ndarray | None) -> bool:
    """Whether the arrays are (episodes, steps, width) rather than (steps, width)."""
    if actions is None or actions.ndim < 2 or actions.shape[1] < 2:
        return False
    shapes = [leaf.shape for _, leaf in trees.leaves(states)]
    return all(len(s) >= 3 and s[0] == len(actions) and s[1] - actions.shape[1] in (0, 1) for s in shapes)


def _from_episode_axis(
    states: Tree, actions: Tree, rewards: np.ndarray | None, path: Path, budget: Budget
) -> Demonstrations:
    budget.take_episodes(len(actions), path)
    if rewards is not None and len(rewards) != len(actions):
        raise ValueError(f"{path} has rewards for {len(rewards)} of its {len(actions)} episodes")
    paid = [None] * len(actions) if rewards is None else list(rewards)
    return Demonstrations(
        [
            Episode(trees.take(states, i), actions[i], paid[i], name=f"{path}, episode {i}")
            for i in range(len(actions))
        ]
    )
