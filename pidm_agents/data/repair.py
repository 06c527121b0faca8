"""Corrections for common faults of recordings. Each returns new `Demonstrations`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.alignment import named_leaves, numbered
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.episode import sliced
from pidm_agents.data.images import in_grey, is_image, space_of

_ACTION_TOLERANCE = 0.05  # share of an action column's range within which it counts as unchanged
_STILL_SPEED = 0.15  # share of the episode's fast steps below which the observation stands still
_STILL_SPEED_AT_ZERO_ACTION = 0.8  # the same while the action is zero, when any motion is jitter
_CAMERA_NOISE = 0.03  # share of an episode's range of brightness
_MAX_NAMED = 4096  # columns: a wider row is of pixels, which need no names
_GREY_SIDE = 32  # pixels that frames are shrunk to


def shift_actions(demos: Demonstrations, by: int = 1) -> Demonstrations:
    """Move actions and rewards that were logged `by` rows late, or early if `by` is negative.

    With ``by=1``, each row held the action that led to it. Rows left without a partner are dropped.
    """
    if not isinstance(by, int | np.integer):
        raise ValueError(f"shift_actions takes a whole number of rows, such as 1, not {by!r}")
    return replace(demos, episodes=[_shifted(episode, int(by)) for episode in demos])


def _shifted(episode: Episode, by: int) -> Episode:
    if episode.actions is None or by == 0:
        return episode
    steps = len(episode) - abs(by)
    if steps < 1:
        raise ValueError(f"{episode.name} has {len(episode)} steps, too few to shift by {by}; leave it out")
    acted, seen = max(by, 0), max(-by, 0)
    return sliced(episode, slice(acted, acted + steps), slice(seen, seen + steps + 1))


def flatten(demos: Demonstrations) -> Demonstrations:
    """Join the parts of each observation into one row, in the order in which they were named or stored.

    The keys of a dict become the columns' names, as in ``"pos[0]"`` or ``"arm/pos[0]"``.
    """
    first, names = demos[0].observations, demos.observation_names
    widths = {path: leaf[0].size for path, leaf in named_leaves(first)}
    if isinstance(first, Mapping) and sum(widths.values()) <= _MAX_NAMED:
        names = [name for path, width in widths.items() for name in numbered(path, width)]
    episodes = []
    for episode in demos:  # each with its keys in the order of the first
        parts = trees.map_leaves(lambda _, leaf: leaf.reshape(len(leaf), -1), first, episode.observations)
        episodes.append(replace(episode, observations=np.hstack([rows for _, rows in named_leaves(parts)])))
    return replace(demos, episodes=episodes, observation_names=names)


def _rows(tree: trees.Tree) -> np.ndarray:
    return np.hstack([leaf.reshape(len(leaf), -1) for _, leaf in trees.leaves(tree)], dtype=float)


def idle_steps(episode: Episode) -> int:
    """How many steps pass before anything happens: the action is held and the observation stands still.

    Stillness is measured against the episode's own fast steps, and allows more jitter while the
    action is zero. A slow but steady start is not idle, nor is an episode in which nothing ever happens.
    """
    images, others = list[np.ndarray](), list[np.ndarray]()
    for _, leaf in trees.leaves(episode.observations):
        (images if is_image(space_of(leaf)) else others).append(leaf)
    moves = np.hstack([*map(_image_moves, images), *([_moves(_rows(tuple(others)))] if others else [])])
    speed = np.linalg.norm(moves, axis=1)
    if not speed.any():
        return 0
    fast = np.quantile(speed[speed > 0], 0.9)
    busy = speed > _STILL_SPEED * fast
    if episode.actions is not None:
        actions = _rows(episode.actions)[: len(moves)]
        slack = _ACTION_TOLERANCE * np.ptp(actions, axis=0)
        if (actions < 0).any() and (np.abs(actions[0]) <= slack).all():
            busy = speed > _STILL_SPEED_AT_ZERO_ACTION * fast
        busy |= (np.abs(actions - actions[0]) > slack).any(axis=1)
    idle = int(busy.argmax())
    steady = (moves[:-1] * moves[1:]).sum(axis=1) > 0.9 * speed[:-1] * speed[1:]
    while idle > 1 and steady[idle - 2 : idle].any():
        idle -= 1  # it was already on its way
    return idle if idle > 1 else 0  # whatever starts from rest hardly moves in its first step


def _moves(rows: np.ndarray) -> np.ndarray:
    """Each step's change as a share of each column's range, less clocks, pure noise and rare flags."""
    moves = np.diff(rows, axis=0)
    if not moves.any():
        return moves
    usual = np.median(np.abs(moves), axis=0)
    clock = (moves > 0).all(axis=0) & (np.ptp(moves, axis=0) < 0.5 * usual)
    noise = usual > 0.6 * rows.std(axis=0)  # about 0.95 for white noise
    changes = np.where(clock | noise, 0, np.count_nonzero(moves, axis=0))
    informative = changes > 0.1 * changes.max()
    return moves[:, informative] / np.ptp(rows[:, informative], axis=0)


def _image_moves(recorded: np.ndarray) -> np.ndarray:
    """Each step's change of each pixel, beyond noise, as a share of how far frames lie from the first."""
    rows = in_grey(recorded, _GREY_SIDE).reshape(len(recorded), -1)
    moves = np.diff(rows, axis=0)
    moves[np.abs(moves) < _CAMERA_NOISE * np.ptp(rows)] = 0
    return moves / max(np.linalg.norm(rows - rows[0], axis=1).max(), 1e-9)


def trim_idle(demos: Demonstrations) -> Demonstrations:
    """Drop each episode's idle start, which would teach an agent to wait for ever. See `idle_steps`."""
    return replace(demos, episodes=[sliced(episode, slice(idle_steps(episode), None)) for episode in demos])


def end_at(demos: Demonstrations, column: int, value: float) -> Demonstrations:
    """End each episode on the first observation whose `column` reaches `value`, from either side.

    This is for recordings that run on past their goal. An episode that never gets there stays whole.
    """
    sizes = [leaf[0].size for _, leaf in trees.leaves(demos[0].observations)]
    if not isinstance(column, int) or not -sum(sizes) <= column < sum(sizes):
        raise ValueError(f"end_at names column {column!r}, but there are columns 0 to {sum(sizes) - 1}")
    column %= sum(sizes)
    part = int(np.cumsum(sizes).searchsorted(column, side="right"))
    episodes = []
    for episode in demos:
        _, leaf = list(trees.leaves(episode.observations))[part]
        values = leaf.reshape(len(leaf), -1)[:, column - sum(sizes[:part])]
        values = values if values.dtype.kind == "f" else values.astype(float)
        side = np.sign(values - values.dtype.type(value))  # rounded as the recorded values were
        steps = int((side != side[0]).argmax()) if side[0] else 0
        episodes.append(
            sliced(episode, slice(steps), slice(steps + 1), terminated=True) if steps else episode
        )
    return replace(demos, episodes=episodes)


def split_episodes(demos: Demonstrations, starts: Mapping[int, Sequence[int]]) -> Demonstrations:
    """Start a new episode at each of the steps that `starts` lists for an episode's number.

    The action before such a step is kept, without an outcome. A piece without a step is dropped.
    """
    _check_numbers(demos, starts)
    episodes = []
    for number, episode in enumerate(demos):
        count, own = trees.length(episode.observations), sorted(set(starts.get(number, ())))
        if own and not 0 < own[0] <= own[-1] < count:
            raise ValueError(f"{episode.name} can be split at steps 1 to {count - 1}, not at {own}")
        for start, stop in pairwise([0, *own, count]) if own else ():
            if min(stop - (episode.actions is None), len(episode)) > start:
                ended, name = episode.terminated and stop >= len(episode), f"{episode.name} from step {start}"
                episodes.append(sliced(episode, slice(start, stop), terminated=ended, name=name))
        episodes += [] if own else [episode]
    return replace(demos, episodes=episodes)


def downsample(demos: Demonstrations, factor: int, numbers: Iterable[int] | None = None) -> Demonstrations:
    """Keep one row in `factor` of the episodes with these `numbers`, or of all, as a slower logger would.

    Rewards are summed. That suits actions that hold until the next, such as targets, speeds and forces, but
    not displacements, which would have to be summed too.
    """
    if not isinstance(factor, int | np.integer) or factor < 1:
        raise ValueError(f"downsampling takes a whole factor, such as 2, not {factor!r}")
    episodes = list(demos)
    for number in _check_numbers(demos, range(len(demos)) if numbers is None else numbers):
        episode = episodes[number]
        if len(episode) < factor:
            raise ValueError(f"{episode.name} has {len(episode)} steps, too few for one in {factor}; drop it")
        rewards = episode.rewards
        summed = None if rewards is None else np.add.reduceat(rewards, range(0, len(rewards), factor))
        episodes[number] = sliced(episode, slice(None, None, factor), rewards=summed)
    return replace(demos, episodes=episodes)


def _check_numbers(demos: Demonstrations, numbers: Iterable[int]) -> set[int]:
    if outside := (chosen := set(numbers)) - set(range(len(demos))):
        raise ValueError(f"there is no episode {min(outside)}; they are numbered 0 to {len(demos) - 1}")
    return chosen
