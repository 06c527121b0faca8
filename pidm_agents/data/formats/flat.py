"""Named arrays with one row a step, as npz, zarr and HDF5 files hold them.

Episodes are marked by ``episode_ends`` (Diffusion Policy), ``episode_starts`` (Stable Baselines),
``indices`` (imitation), an ``episode`` id, end flags such as ``terminals`` and ``timeouts`` (D4RL),
``is_first`` (RLDS), ``episode_lengths``, or a step count or clock that starts again.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import batched, padding, splitting, terminals
from pidm_agents.data.formats.arrays import BOUNDARIES, Recorded, assign_arrays
from pidm_agents.data.formats.encoded import Decoder
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import FIRST, LENGTHS, TERMINATED, Choice, choose
from pidm_agents.data.formats.video import ImageSize


def read_flat(
    arrays: Mapping[str, np.ndarray],
    path: Path,
    budget: Budget,
    *,
    episode: Choice = None,
    episode_length: int | None = None,
    sparse: bool = False,
    image_size: ImageSize = None,
    bgr: bool = False,
    **keys: Choice,
) -> Demonstrations:
    """`sparse` keeps rows of zeros at an episode's end. See `Decoder` and `assign_arrays` for the rest."""
    recorded = assign_arrays(arrays, path, Decoder(budget, image_size, bgr), episode=episode, **keys)
    ends, unnamed = None, episode is None and not recorded.named_flags
    if episode_length is not None:
        ends = splitting.ends_from_length(recorded.rows, episode_length, path)
    elif unnamed and (boundaries := recorded.find(BOUNDARIES)):
        ends = _marked_ends(*next(iter(boundaries.items())), recorded.rows, path)
    elif unnamed and recorded.ids is None:
        ends = _stated_ends(recorded.find(f"{FIRST}|{LENGTHS}"), recorded.rows)

    if ends is None and batched.has_episode_axis(recorded):
        episodes = batched.from_episode_axis(recorded, budget)
    else:
        leaves = trees.leaves((recorded.observations, () if recorded.actions is None else recorded.actions))
        by_step = [leaf for _, leaf in leaves if len(leaf) == recorded.rows]
        padded = padding.padded_rows(recorded.find_readable(padding.MARKS), by_step, path)
        if ends is None:
            ends = splitting.ends_from_flags(_last_rows(recorded, padded, single=episode is False))
        budget.take_episodes(len(ends), path)
        episodes = _cut(recorded, ends, padded)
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


def _one_a_step(values: np.ndarray, what: str, steps: int, path: Path) -> np.ndarray:
    if values.size != steps:
        raise ValueError(f"{path}, {what}, has {values.size:,} values for {steps:,} steps; give one a step")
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


def _cut(recorded: Recorded, ends: np.ndarray, padded: np.ndarray) -> list[Episode]:
    """The episodes that stop at `ends`, less their padding. Observations may have one more row in each."""
    path, actions, flags, steps = recorded.path, recorded.actions, recorded.flags, recorded.rows
    rewards = None if recorded.rewards is None else recorded.rewards.ravel()
    counts = {len(leaf) for _, leaf in trees.leaves(recorded.observations)}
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
                    trees.take(recorded.observations, slice(span.start + offset, span.stop + offset + final)),
                    None if actions is None else actions[span],
                    None if rewards is None else rewards[span],
                    terminal[span.stop - 1],
                    f"{path}, episode {len(episodes)}",
                )
            )
    return episodes
