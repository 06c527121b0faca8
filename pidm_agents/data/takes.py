"""Finding the episodes that learning leaves out: copies of others, and takes that were stopped early."""

import hashlib
import warnings

import numpy as np
from scipy.spatial.distance import cdist, pdist

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode

SAMPLES, COLUMNS = 64, 256  # steps of an episode, and columns of each of its arrays, that are compared
PEERS = 7  # episodes of the usual length or more, with which a take is compared
SHORTER, BRIEF = 0.85, 0.25  # shares of the usual length
MISSED, IDLE = 0.3, 0.2  # shares of the peers' extent: what a stopped take lacks, and what an idle one covers
LISTED = 5  # episodes that a message names


class LeftOutWarning(UserWarning):
    """An agent does not learn from some of the episodes that it was given."""


def usable_episodes(demos: Demonstrations) -> list[int]:
    """The numbers of the episodes to learn from. A warning names the others."""
    copies = find_copies(demos)
    distinct = [number for number in range(len(demos)) if number not in copies]
    stopped = [distinct[i] for i in find_stopped(demos[distinct])]
    for numbers, reason in (
        (list(copies), "a copy of an earlier one"),
        (stopped, "a take that stops before the task is done"),
    ):
        if numbers:
            listed = ", ".join(map(str, numbers[:LISTED])) + ", ..." * (len(numbers) > LISTED)
            which = f"episode {listed}, which is" if len(numbers) == 1 else f"episodes {listed}: each is"
            warnings.warn(f"learning leaves out {which} {reason}", LeftOutWarning, stacklevel=2)
    return [number for number in distinct if number not in stopped]


def find_copies(demos: Demonstrations) -> dict[int, int]:
    """For each episode that repeats an earlier one to float32's precision, the number of that one.

    An episode of a few whole numbers a step, as of a board game, may repeat by chance, and is no copy.
    """
    first_with: dict[bytes, int] = {}
    copies = {}
    for number, episode in enumerate(demos):
        steps = len(episode)  # so that it does not matter whether the final observation was recorded
        arrays = [_sampled(leaf, steps) for _, leaf in trees.leaves(episode.observations)]
        is_picture = any(
            leaf.ndim > 2 and leaf[0].size >= COLUMNS for _, leaf in trees.leaves(episode.observations)
        )
        arrays += [] if episode.actions is None else [episode.actions]
        if is_picture or any((array % 1).any() for array in arrays if array.dtype.kind == "f"):
            digest = hashlib.sha256(b"".join(np.float32(array).tobytes() for array in arrays)).digest()
            if first_with.setdefault(digest, number) != number:
                copies[number] = first_with[digest]
    return copies


def find_stopped(demos: Demonstrations) -> list[int]:
    """The numbers of the episodes that start as the others do, keep to their way, and leave much undone.

    A correction starts elsewhere, so it stays. So does one that terminated, unless it is under half as long
    as others that all go alike.
    """
    numbers = [number for number, episode in enumerate(demos) if episode.actions is not None]
    if len(numbers) < 2:
        return []
    lengths = np.array([len(demos[number]) for number in numbers])
    by_length = _likely_whole([demos[number] for number in numbers])
    peers = by_length[len(by_length) // 2 - (len(by_length) > 3) :][:PEERS]
    usual = lengths[by_length[len(by_length) // 2]]
    models = np.array([_path(demos[numbers[peer]]) for peer in peers])
    weights = _progress_weights(models)
    models = models * weights
    extent = np.median(np.linalg.norm(np.ptp(models, axis=1), axis=1))
    if not extent:
        return []

    def compared(path: np.ndarray, own: int) -> np.ndarray:
        """The medians over the other peers of what `path` lacks, what it adds, and how far off it ends."""
        gaps = cdist(path - path[0], np.vstack((models - models[:, :1])[peers != own]))
        gaps = gaps.reshape(SAMPLES, -1, SAMPLES) / extent
        return np.median(
            [gaps.min(axis=0).max(axis=1), gaps.min(axis=2).max(axis=0), gaps[-1, :, -1]], axis=1
        )

    usually_lacks = 0.0
    if len(peers) > 1:
        usually_lacks = np.median(
            [compared(model, peer)[0] for peer, model in zip(peers, models, strict=True)]
        )
    is_repeatable = len(peers) > 1 and usually_lacks < MISSED
    stopped = []
    for i, number in enumerate(numbers):
        path, share, ended = _path(demos[number]) * weights, lengths[i] / usual, demos[number].terminated
        # One that starts where the others end has nothing to do.
        to_start, to_end = np.median(np.linalg.norm(models[:, [0, -1]] - path[0], axis=2), axis=0)
        is_still = np.linalg.norm(np.ptp(path, axis=0)) < IDLE * extent
        is_idle = is_repeatable and is_still and to_start < to_end + 0.05 * extent
        if not (is_idle or share < SHORTER) or (ended and (share > 0.5 or not is_repeatable) and not is_idle):
            continue
        lacks, adds, ends_off = compared(path, i)
        is_part = (
            lacks > 2 * usually_lacks and adds < lacks / 2 and (ends_off > MISSED or is_idle or share < 0.5)
        )
        if (
            lacks > MISSED
            and (is_part or share < BRIEF)
            and _starts_alike(path[0], models[peers != i], extent)
        ):
            stopped.append(number)
    return stopped


def _likely_whole(episodes: list[Episode]) -> np.ndarray:
    """The numbers of the episodes that show what a whole one is like, from the shortest to the longest."""
    order = np.argsort(list(map(len, episodes)), kind="stable")
    longest = episodes[order[-1]]
    if longest.terminated:  # then the task has an end, and they are those that reach it
        return order[[episodes[i].terminated for i in order]]
    if len(episodes) > PEERS:
        return order
    # Among a few, the stopped ones may be most. They are short, and end in the middle of a move.
    return order[[2 * len(episodes[i]) > len(longest) or not _ends_moving(episodes[i]) for i in order]]


def _ends_moving(episode: Episode) -> bool:
    path = _path(episode)
    speeds = np.linalg.norm(np.diff(path[::7], axis=0) / (np.ptp(path, axis=0) + 1e-300), axis=1)
    return bool(speeds[-1] > speeds.mean() / 2) and not episode.terminated


def _sampled(values: np.ndarray, steps: int) -> np.ndarray:
    """(SAMPLES, at most COLUMNS) of the first `steps` rows of an array of any shape."""
    rows = np.linspace(0, max(steps - 1, 0), SAMPLES).round().astype(int)
    columns = np.linspace(0, values[0].size - 1, min(values[0].size, COLUMNS)).astype(int)
    return values.reshape(len(values), -1)[np.ix_(rows, columns)]


def _path(episode: Episode) -> np.ndarray:
    """(SAMPLES, columns): the observations at even times."""
    seen = episode.observations
    return np.hstack([_sampled(leaf, len(leaf)).astype(float) for _, leaf in trees.leaves(seen)])


def _progress_weights(paths: np.ndarray) -> np.ndarray:
    """(columns,) scales that give each column a range of up to 1, by how well it tells the task's progress.

    Such a column changes smoothly, and alike in all the (episodes, SAMPLES, columns) `paths`.
    """
    moves = paths - paths.mean(axis=1, keepdims=True)
    variance = moves.var(axis=(0, 1)) + 1e-300
    alike = moves.mean(axis=0).var(axis=0) / variance
    smooth = (1 - np.diff(moves, axis=1).var(axis=(0, 1)) / variance).clip(0)
    ranges = np.median(np.ptp(paths, axis=1), axis=0)
    return (alike * smooth) ** 2 / np.where(ranges > 0, ranges, np.inf)


def _starts_alike(start: np.ndarray, models: np.ndarray, extent: float) -> bool:
    """Whether `start` is about as near to the starts of the (episodes, SAMPLES, columns) `models` as any."""
    gaps = np.linalg.norm(models - start, axis=2)
    usual = 3 * np.median(pdist(models[:, 0])) if len(models) > 1 else 2 * MISSED * extent
    ahead = np.median(gaps[:, 0] - gaps.min(axis=1))  # how much nearer it is to a later state
    return bool(ahead < 0.1 * extent and gaps[:, 0].min() < usual + 0.01 * extent)
