"""The frames of a LeRobot dataset's cameras, for the rows that were read."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from pathlib import Path

import numpy as np

from pidm_agents.data.formats.lerobot_checks import some
from pidm_agents.data.formats.lerobot_meta import Metadata
from pidm_agents.data.formats.lerobot_tables import Filter, Tables, refuse_pointer
from pidm_agents.data.formats.video import Camera

_BATCH = 32  # images in memory at a time


def image_files(key: str, meta: Metadata, tables: Tables, only: Filter) -> Iterator[tuple[bytes, str]]:
    """The bytes of each image that a column holds or names, and its place for a message."""
    for file, batch in tables.batches([key], only, _BATCH):
        for cell in batch[key]:
            content, name = (cell[part].as_py() if cell.is_valid else None for part in ("bytes", "path"))
            if content is None and name and meta.inside(name).is_file():
                content = meta.inside(name).read_bytes()
            if not content:
                raise ValueError(
                    f"{file}: column {key!r} does not hold numbers, and its image {name!r} is missing; "
                    "download the images too"
                )
            yield content, f"{file}: the image {name or ''!r} in column {key!r}"


def images(
    camera: Camera, files: Iterator[tuple[bytes, str]], rows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The frames for the `rows` of each episode, from an image on every row."""
    frames = camera.keep(starmap(camera.image, files), sum(map(len, rows)))
    return [frames[own[0] : own[-1] + 1] if (np.diff(own) == 1).all() else frames[own] for own in rows]


def videos(
    camera: Camera,
    places: Sequence[tuple[Path, tuple[float, float] | None]],
    numbers: Sequence[int],
    rows: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """A frame for each of the `rows` of each episode, from its video and its span in that video."""
    if missing := {n: file for n, (file, _) in zip(numbers, places, strict=True) if not file.is_file()}:
        number, file = next(iter(missing.items()))
        others = f", as are those of episodes {some(list(missing)[1:])}" if len(missing) > 1 else ""
        here = [n for n in numbers if n not in missing]
        advice = f", or read what is here, as in episodes={here[0]}" if here else ""
        raise ValueError(f"{file}, the video of episode {number}, is missing{others}; download it{advice}")
    for file in dict.fromkeys(file for file, _ in places):
        refuse_pointer(file)
    return [
        camera.video(file, len(own), span, f"episode {number}")
        for (file, span), number, own in zip(places, numbers, rows, strict=True)
    ]


def named_videos(
    key: str, meta: Metadata, tables: Tables, only: Filter, rows: Sequence[np.ndarray]
) -> list[tuple[Path, None]]:
    """Each episode's video in version 1, where every row names it."""
    paths = [
        cell and cell["path"] for _, batch in tables.batches([key], only) for cell in batch[key].to_pylist()
    ]
    return [(meta.inside(paths[own[0]]), None) for own in rows]
