"""Which of a file's named arrays are its observations, actions, rewards and marks."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.alignment import listed, numbered
from pidm_agents.data.formats import padding
from pidm_agents.data.formats.encoded import Decoder
from pidm_agents.data.formats.names import (
    END_FLAGS,
    EPISODE,
    FIRST,
    LENGTHS,
    REWARD,
    Selection,
    choose,
    choose_one,
    no_actions,
    usual_names,
)
from pidm_agents.data.trees import Tree

OBSERVATIONS = r"obs|observations?|states?"
ACTIONS = r"acts?|actions?"
BOUNDARIES = r"episode_ends|episode_starts|indices"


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


@dataclass(frozen=True)
class Recorded:
    """A file's arrays by their roles, not yet cut into episodes."""

    path: Path
    observations: Tree
    actions: np.ndarray | None
    action_names: list[str]
    rewards: np.ndarray | None
    ids: np.ndarray | None
    flags: Mapping[str, np.ndarray]
    named_flags: bool  # the user chose the end flags, so each ends an episode
    others: Mapping[str, np.ndarray]  # all but the observations and actions, read on demand

    @property
    def rows(self) -> int:
        """The number of rows with an action or, if there are no actions, of observations."""
        return trees.length(self.observations) if self.actions is None else len(self.actions)

    def find(self, usual: str) -> dict[str, np.ndarray]:
        """The other arrays whose names match the regex `usual`."""
        return {key: self.others[key] for key in usual_names(self.others, usual)}

    def find_readable(self, usual: str) -> dict[str, np.ndarray]:
        """The same for names that may mean something else, so that a pickled one is no error."""
        found = {}
        for key in usual_names(self.others, usual):
            with suppress(ValueError):
                found[key] = self.others[key]
        return found


def assign_arrays(
    arrays: Mapping[str, np.ndarray], path: Path, decode: Decoder, wanted: Selection
) -> Recorded:
    """Read the arrays that the options name, or that have the usual names.

    Several keys in `observations` give a dict of arrays; several in `actions` are joined.
    """
    keys, read = list(arrays), functools.cache(arrays.__getitem__)
    observations, actions = wanted.observations, wanted.actions
    if observations is None:
        observations = choose_one(keys, None, OBSERVATIONS, "observations", path) or False
    observation_keys = choose(keys, observations, OBSERVATIONS, "observations", path)
    if not observation_keys:
        raise ValueError(f"{path} has {listed(keys)}; name its observations, as in observations=KEY")
    if actions is None:
        actions = choose_one(keys, None, ACTIONS, "actions", path)
    action_keys = choose(keys, actions, ACTIONS, "actions", path)
    # A file of one episode may hold its number, return or outcome, which say nothing of its rows.
    given = {REWARD: wanted.rewards, END_FLAGS: wanted.done, EPISODE: wanted.episode}
    defaults = usual_names(keys, "|".join(usual for usual in given if given[usual] is None))
    keys = [key for key in keys if key not in defaults or read(key).ndim]
    reward_key = choose_one(keys, wanted.rewards, REWARD, "rewards", path)
    flag_keys = choose(keys, wanted.done, END_FLAGS, "done", path)
    id_key = choose_one(keys, wanted.episode, EPISODE, "episode", path)
    others = [key for key in keys if key not in observation_keys and key not in action_keys]
    marks = usual_names(keys, f"{BOUNDARIES}|{FIRST}|{LENGTHS}|{padding.MARKS}")
    if actions is None and (unused := set(others) - {*flag_keys, *marks, reward_key, id_key}):
        raise no_actions(path, sorted(unused))

    def checked(key: str) -> np.ndarray:
        where = f"{path}, key {key!r},"
        array = decode(read(key), where) if key in observation_keys else read(key)
        if array.ndim == 0 or len(array) == 0:
            raise ValueError(f"{where} has no rows; it needs one row a step")
        if array.dtype.kind not in "biuf" and key != id_key:
            raise ValueError(f"{where} holds {array.dtype.name} values; it needs numbers")
        return array

    parts, action_parts = ({key: checked(key) for key in own} for own in (observation_keys, action_keys))
    return Recorded(
        path,
        observations=parts if len(parts) > 1 else parts[observation_keys[0]],
        actions=join_columns(action_parts, path),
        action_names=joined_names({key: part.shape for key, part in action_parts.items()}),
        rewards=None if reward_key is None else checked(reward_key),
        ids=None if id_key is None else checked(id_key),
        flags={key: checked(key) for key in flag_keys},
        named_flags=wanted.done is not None,
        others=LazyArrays(others, read),
    )


def join_columns(parts: Mapping[str, np.ndarray], where: object) -> np.ndarray | None:
    """Arrays of one length side by side. A single one keeps its shape."""
    if len(parts) <= 1:
        return next(iter(parts.values()), None)
    if len({len(part) for part in parts.values()}) > 1:
        raise ValueError(f"{where}: {listed(parts)} differ in length, so they cannot be joined")
    return np.hstack([part.reshape(len(part), -1) for part in parts.values()])


def joined_names(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """The names of the columns that `join_columns` makes of several arrays. A single array has none."""
    names = [name for key, shape in shapes.items() for name in numbered(key, math.prod(shape[1:]))]
    return names if len(shapes) > 1 else []
