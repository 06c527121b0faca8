"""Named arrays with one row a step, as npz, zarr and HDF5 files hold them.

Episodes are marked by ``episode_ends`` (Diffusion Policy), ``episode_starts`` (Stable Baselines),
``indices`` (imitation), an ``episode`` id, end flags such as ``terminals`` and ``timeouts`` (D4RL),
``is_first`` (RLDS), ``episode_lengths``, or a step count or clock that starts again.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.alignment import numbered
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import batched, padding, splitting, terminals
from pidm_agents.data.formats.encoded import Decoder
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import (
    END_FLAGS,
    EPISODE,
    FIRST,
    LENGTHS,
    REWARD,
    TERMINATED,
    Choice,
    choose,
    choose_one,
    listed,
)
from pidm_agents.data.formats.video import ImageSize
from pidm_agents.data.trees import Tree

OBSERVATIONS = r"obs|observations?|states?"
ACTIONS = r"acts?|actions?"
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
    sparse: bool = False,
    image_size: ImageSize = None,
    bgr: bool = False,
) -> Demonstrations:
    """Several keys in `observations` give a dict of arrays; several in `actions` are joined.

    `sparse` keeps rows of zeros at an episode's end. `image_size` and `bgr` are those of `Decoder`.
    """
    keys = list(arrays)
    if observations is None:
        observations = choose_one(keys, None, OBSERVATIONS, "observations", path) or False
    seen_keys = choose(keys, observations, OBSERVATIONS, "observations", path)
    if not seen_keys:
        raise ValueError(f"{path} has {listed(keys)}; name its observations, as in observations=KEY")
    if actions is None:
        actions = choose_one(keys, None, ACTIONS, "actions", path)
    action_keys = choose(keys, actions, ACTIONS, "actions", path)
    decode = Decoder(budget, image_size, bgr)

    @functools.cache
    def read(key: str) -> np.ndarray:
        return decode(arrays[key], f"{path}, key {key!r},") if key in seen_keys else arrays[key]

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
    other_marks = choose(keys, None, f"{FIRST}|{LENGTHS}", "episode", path)
    pad_keys = [
        key for key in choose(keys, None, padding.MARKS, "", path) if key not in seen_keys + action_keys
    ]
    used = {*seen_keys, *flag_keys, *mark_keys, *other_marks, *pad_keys, reward_key, id_key}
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
    ids = None if id_key is None else rows(id_key)
    steps = trees.length(states) if taken is None else len(taken)
    pads = _readable(pad_keys, read)

    ends = None
    if episode_length is not None:
        ends = splitting.ends_from_length(steps, episode_length, path)
    elif episode is None and done is None and mark_keys:
        ends = _marked_ends(mark_keys[0], read(mark_keys[0]), steps, path)
    elif episode is None and done is None and ids is None:
        ends = _stated_ends({key: read(key) for key in other_marks}, steps)

    if (
        ends is None
        and taken is not None
        and batched.has_episode_axis(states, taken, paid, ids, flags, done is not None, path)
    ):
        lengths = {key: read(key) for key in choose(keys, None, LENGTHS, "", path)}
        episodes = batched.from_episode_axis(states, taken, paid, flags, lengths, pads, path, budget)
    else:
        by_step = [
            leaf for _, leaf in trees.leaves((states, () if taken is None else taken)) if len(leaf) == steps
        ]
        padded = padding.padded_rows(pads, by_step or [np.arange(steps)], path)
        if ends is None and ids is not None:
            ends = splitting.ends_from_flags(splitting.changes(_one_a_step(ids, str(id_key), steps, path)))
        elif ends is None:
            start_keys = [] if episode is False else choose(keys, None, splitting.STARTS, "", path)
            starts = _readable([key for key in start_keys if key not in action_keys], read)
            last = _last_rows(states, flags, done is not None, starts, padded, path)
            if not (flags or episode is False or last.any() or padded.any()):
                splitting.one_episode(
                    steps, path, "name a key with episode= or done=, or give episode_length="
                )
            ends = splitting.ends_from_flags(last)
        budget.take_episodes(len(ends), path)
        episodes = _cut(states, taken, paid, flags, ends, padded, path)
    return Demonstrations(
        episodes if sparse else padding.without_unwritten_rows(episodes),
        action_names=joined_names({key: rows(key).shape for key in action_keys}),
    )


def _readable(keys: list[str], read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
    """Those of `keys` that can be read. Nobody asked for them, so one that is pickled is no error."""
    found = {}
    for key in keys:
        with suppress(ValueError):
            found[key] = read(key)
    return found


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


def _last_rows(
    states: Tree,
    flags: Mapping[str, np.ndarray],
    named: bool,
    starts: Mapping[str, np.ndarray],
    padded: np.ndarray,
    path: Path,
) -> np.ndarray:
    """Returns (steps,) whether each row is an episode's last. `named`: the user chose the end flags."""
    steps, real = len(padded), np.flatnonzero(~padded)
    last = np.zeros(steps, bool)
    counters = {key: values.ravel()[real] for key, values in starts.items() if values.size == steps}
    last[real] = splitting.before_starts(counters, len(real), lambda row: f"{path}, row {real[row]}")
    if flags:
        marks = {
            key: _one_a_step(flag, key, steps, path).astype(bool) & ~padded for key, flag in flags.items()
        }
        last |= np.any([*marks.values()], axis=0) if named else terminals.last_rows(marks, states, path)
    return last


def _stated_ends(marks: Mapping[str, np.ndarray], steps: int) -> np.ndarray | None:
    """The ends that flags on first rows give, or lengths that add up to the file's."""
    for key, values in marks.items():
        if values.dtype.kind not in "biuf":
            continue
        if choose([key], None, FIRST, "", key):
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


def _cut(
    states: Tree,
    actions: np.ndarray | None,
    rewards: np.ndarray | None,
    flags: Mapping[str, np.ndarray],
    ends: np.ndarray,
    padded: np.ndarray,
    path: Path,
) -> list[Episode]:
    """The episodes that stop at `ends`, less their padding. Observations may have one more row in each."""
    steps, rewards = int(ends[-1]), None if rewards is None else rewards.ravel()
    counts = {len(leaf) for _, leaf in trees.leaves(states)}
    has_final = counts == {steps + len(ends)}
    for what, own in {
        "observations": counts,
        "rewards": {steps if rewards is None else len(rewards)},
    }.items():
        if own != {steps} and not (what == "observations" and has_final):
            raise ValueError(
                f"{path} has {' and '.join(map(str, sorted(own)))} {what} for {steps} steps in "
                f"{len(ends)} episodes; give one a step, and optionally each episode's final observation"
            )
    terminal = np.zeros(steps, bool)
    for key in choose(list(flags), None, TERMINATED, "done", path):
        if flags[key].size == steps:
            terminal |= flags[key].ravel() != 0
        elif flags[key].size == len(ends):  # one flag an episode
            terminal |= np.repeat(flags[key].ravel() != 0, np.diff(ends, prepend=0))
    episodes: list[Episode] = []
    for number, whole in enumerate(splitting.spans(ends)):
        for span in padding.real_spans(whole, padded):
            offset, final = number * has_final, has_final and span.stop == whole.stop
            episodes.append(
                Episode(
                    trees.take(states, slice(span.start + offset, span.stop + offset + final)),
                    None if actions is None else actions[span],
                    None if rewards is None else rewards[span],
                    terminal[span.stop - 1],
                    f"{path}, episode {len(episodes)}",
                )
            )
    return episodes
