"""Named arrays with one row a step, as npz, zarr and HDF5 files hold them.

Episodes are marked by ``episode_ends`` (Diffusion Policy), ``episode_starts`` (Stable Baselines),
``indices`` (imitation), an ``episode`` id, end flags such as ``terminals`` and ``timeouts`` (D4RL),
``is_first`` (RLDS), ``episode_lengths``, or a step count or clock that starts again.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.episode import take_steps
from pidm_agents.data.formats import batched, padding, splitting, terminals
from pidm_agents.data.formats.arrays import BOUNDARIES, Recorded, assign_arrays
from pidm_agents.data.formats.encoded import Decoder
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import (
    FIRST,
    LENGTHS,
    TERMINATED,
    Selection,
    is_usual,
    plain,
    usual_names,
)
from pidm_agents.data.formats.video import ImageSize


def read_flat(
    arrays: Mapping[str, np.ndarray],
    path: Path,
    budget: Budget,
    *,
    sparse: bool = False,
    image_size: ImageSize = None,
    bgr: bool = False,
    **options: Any,
) -> Demonstrations:
    """`sparse` keeps rows of zeros at an episode's end. See `Decoder` and `Selection` for the rest."""
    wanted = Selection(**options)
    recorded = assign_arrays(arrays, path, Decoder(budget, image_size, bgr), wanted)
    last, unnamed = None, wanted.episode is None and wanted.done is None
    if wanted.episode_length is not None:
        last = splitting.at_fixed_length(recorded.rows, wanted.episode_length, path)
    elif unnamed and (boundaries := recorded.find(BOUNDARIES)):
        last = _from_boundaries(*next(iter(boundaries.items())), recorded.rows, path)
    elif unnamed and recorded.ids is None:
        last = _from_starts_or_lengths(recorded.find(f"{FIRST}|{LENGTHS}"), recorded.rows)

    if last is None and batched.has_episode_axis(recorded):
        episodes = batched.from_episode_axis(recorded, budget)
    else:
        leaves = trees.leaves((recorded.observations, () if recorded.actions is None else recorded.actions))
        by_step = [leaf for _, leaf in leaves if len(leaf) == recorded.rows]
        padded = padding.padded_rows(recorded.find_readable(padding.MARKS), by_step, path)
        if last is None:
            last = _last_rows(recorded, padded, single=wanted.episode is False)
        last[-1] = True
        episodes = _cut(recorded, last, padded, budget)
    if not sparse:
        episodes = padding.without_unwritten_rows(episodes)
    return Demonstrations(episodes, action_names=recorded.action_names)


def _last_rows(recorded: Recorded, padded: np.ndarray, single: bool) -> np.ndarray:
    """Returns (rows,) whether each row is an episode's last. `single`: the user said that there is one."""
    path, rows = recorded.path, recorded.rows
    if recorded.ids is not None:
        return splitting.changes(_one_a_step(recorded.ids, "the key of its episodes", rows, path))
    last, real = np.zeros(rows, bool), np.flatnonzero(~padded)
    if not single:
        found = recorded.find_readable(splitting.STARTS)
        starts = {key: values.ravel()[real] for key, values in found.items() if values.size == rows}
        last[real] = splitting.before_starts(starts, len(real), lambda row: f"{path}, row {real[row]}")
    flags = {
        key: (_one_a_step(flag, f"key {key!r}", rows, path) != 0) & ~padded
        for key, flag in recorded.flags.items()
    }
    if flags and recorded.named_flags:
        last |= np.any(list(flags.values()), axis=0)
    elif flags:
        last |= terminals.last_rows(flags, recorded.observations, path)
    elif not (single or last.any() or padded.any()):
        splitting.warn_of_one_episode(
            rows, path, "name a key with episode= or done=, or give episode_length="
        )
    return last


def _from_starts_or_lengths(marks: Mapping[str, np.ndarray], steps: int) -> np.ndarray | None:
    """The last rows, by flags on first rows or by lengths that add up to the file's."""
    for key, values in marks.items():
        if values.dtype.kind not in "biuf":
            continue
        if is_usual(key, FIRST):
            if values.size == steps:
                return np.roll(values.ravel() != 0, -1)
        elif values.sum() == steps and (values > 0).all() and (values % 1 == 0).all():
            return np.isin(np.arange(1, steps + 1), np.cumsum(values, dtype=np.int64))
    return None


def _one_a_step(values: np.ndarray, what: str, steps: int, path: Path) -> np.ndarray:
    if values.size != steps:
        raise ValueError(f"{path}, {what}, has {values.size:,} values for {steps:,} steps; give one a step")
    return values.ravel()


def _from_boundaries(key: str, marks: np.ndarray, steps: int, path: Path) -> np.ndarray:
    """The last rows, by an array that is named as in `BOUNDARIES`."""
    if plain(key) == "episode_starts" and marks.size == steps and np.isin(marks, (0, 1)).all():
        return np.roll(marks.ravel() != 0, -1)
    ends = marks.ravel()
    if plain(key) != "episode_ends":  # the rows on which episodes start, with or without row 0
        ends = np.append(ends[ends != 0], steps)
    whole = ends.dtype.kind in "iuf" and len(ends) and ends[-1] == steps and (ends % 1 == 0).all()
    if not whole or not (np.diff(ends.astype(float), prepend=0) > 0).all():
        raise ValueError(
            f"{path}, key {key!r}, does not cut its {steps:,} steps into episodes: it holds "
            f"{np.array2string(marks.ravel(), threshold=6, max_line_width=999)}; "
            "the file may be cut off, so copy or save it again"
        )
    return np.isin(np.arange(1, steps + 1), ends.astype(np.int64))


def _cut(recorded: Recorded, last: np.ndarray, padded: np.ndarray, budget: Budget) -> list[Episode]:
    """The episodes that stop at the `last` rows. Observations may have one more row in each."""
    path, flags, steps, count = recorded.path, recorded.flags, recorded.rows, int(last.sum())
    spans = splitting.spans(last, padded, budget, path)
    rewards = None if recorded.rewards is None else recorded.rewards.ravel()
    seen = {len(leaf) for _, leaf in trees.leaves(recorded.observations)}
    has_final = seen == {steps + count}
    for what, own in {"observations": seen, "rewards": {steps if rewards is None else len(rewards)}}.items():
        if own != {steps} and not (what == "observations" and has_final):
            raise ValueError(
                f"{path} has {' and '.join(map(str, sorted(own)))} {what} for {steps} steps in "
                f"{count} episodes; give one a step, and optionally each episode's final observation"
            )
    numbers = np.cumsum(last) - last  # of each row's episode
    terminal = np.zeros(steps, bool)
    for key in usual_names(flags, TERMINATED):
        if flags[key].size == steps:
            terminal |= flags[key].ravel() != 0
        elif flags[key].size == count:
            terminal |= flags[key].ravel()[numbers] != 0
    episodes = []
    for number, span in enumerate(spans):
        offset, final = numbers[span.start] * has_final, has_final and last[span.stop - 1]
        observed = slice(span.start + offset, span.stop + offset + final)
        arrays = take_steps(recorded.observations, recorded.actions, rewards, span, observed)
        episodes.append(Episode(*arrays, terminal[span.stop - 1], f"{path}, episode {number}"))
    return episodes
