"""Recorded images that are on the wrong scale, or that froze. Each finding has its episode's number."""

import zlib
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from pidm_agents.analysis.encoded import named_parts
from pidm_agents.data import frames, trees
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.images import channel_axis, in_grey, is_image

SLACK = 0.01  # of the range, which resizing may overshoot and an encoder accepts
FROZEN = 10  # steps: a stream may repeat a frame for fewer by chance
SIDE = 32  # pixels, that frames are shrunk to


def wrong_ranges(demos: Demonstrations, space: spaces.Space) -> Iterator[tuple[int, str]]:
    """Pixels that leave the range of their part of `space`, or are fractions where it goes to 255."""
    for label, videos, part in _images(demos, space):
        white = 1 if (part.high == 1).all() else 255
        for number, video in enumerate(videos):
            ends = np.array([(piece.min(), piece.max()) for piece in frames.pieces(video)], dtype=float)
            low, high = ends.min(), ends.max()
            dark = video.dtype.kind == "f" and 0 < high < SLACK * white
            if dark or low < -SLACK * white or high > (1 + SLACK) * white:
                yield number, f"{demos[number].name}{label} has {low:g} to {high:g}, not 0 to {white}"


def freezes(demos: Demonstrations, space: spaces.Space) -> Iterator[tuple[int, str]]:
    """Runs of one frame that end in a jump, or that last while the actions go on varying.

    Neither happens when a demonstrator waits, or pushes against a wall.
    """
    for label, videos, _ in _images(demos, space):
        sums = [[zlib.crc32(frame) for piece in frames.pieces(video) for frame in piece] for video in videos]
        if all(len(set(own)) == 1 for own in sums) and len({own[0] for own in sums}) > 1:
            continue  # one picture an episode, such as a picture of the goal
        for number, episode in enumerate(demos):
            runs = np.flatnonzero(np.diff(np.diff(sums[number]) == 0, prepend=False, append=False))
            for start, stop in runs.reshape(-1, 2).tolist():
                if stop - start >= FROZEN and (
                    _vary(episode.actions, start, stop) or _jumps(videos[number], stop)
                ):
                    yield number, f"{episode.name}{label} shows one frame from step {start} to step {stop}"
                    break


def _vary(actions: np.ndarray | None, start: int, stop: int) -> bool:
    """Whether the actions vary between these steps as they usually do, and not only in a gripper's column."""
    if actions is None or not (usual := actions.var(axis=0)).any():
        return False
    within = actions[start:stop].var(axis=0)
    return bool(
        within.sum() > 0.5 * usual.sum() and (within > 0.1 * usual).sum() > np.count_nonzero(usual) / 3
    )


def _jumps(video: np.ndarray, step: int) -> bool:
    """Whether the picture changes more at `step` than at nine in ten of the steps nearby that change it."""
    if step + 1 == len(video):
        return False
    first = max(step - 200, 0)
    changes = np.linalg.norm(np.diff(in_grey(video[first : step + 200], SIDE), axis=0), axis=(1, 2))
    return bool(changes.any() and changes[step - first] > np.quantile(changes[changes > 0], 0.9))


def _images(demos: Demonstrations, space: spaces.Space) -> Iterator[tuple[str, list[np.ndarray], spaces.Box]]:
    """Each image's label, frames by episode, and space. The encoder refuses malformed frames later."""
    leaves = [dict(trees.leaves(observations)) for observations in demos.observations]
    for path, part in named_parts(space):
        if is_image(part) and path in leaves[0] and channel_axis(leaves[0][path].shape[1:]) is not None:
            yield path and f", observations{path},", [own[path] for own in leaves], part
