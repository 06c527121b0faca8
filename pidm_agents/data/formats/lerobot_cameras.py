"""The frames of a LeRobot dataset's cameras, for the rows that were read."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.base.messages import counted
from pidm_agents.data.alignment import first_few
from pidm_agents.data.formats.lerobot_meta import Metadata
from pidm_agents.data.formats.lerobot_tables import Tables
from pidm_agents.data.formats.video import Camera, DepthScale, frame_times

_BATCH = 32  # images in memory at a time
_EXACT = 0.002  # seconds: Matroska rounds a frame's time to a millisecond
_SPARE_SHARE = 0.1  # of a video, that may be left over after rows whose timestamps fit it only roughly
# LeRobot's, in metres.
_DEPTH_DEFAULTS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}


def read_images(
    camera: Camera, key: str, meta: Metadata, tables: Tables, rows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The frames for each episode's `rows`, from a column with an image file on every row."""
    kept = np.sort(np.concatenate(rows))
    cells = compress(_cells(key, tables), np.bincount(kept))
    frames = camera.keep(
        (camera.image(*_image_file(cell, file, key, meta)) for file, cell in cells), len(kept)
    )
    places = (np.searchsorted(kept, own) for own in rows)
    return [frames[own[0] : own[-1] + 1] if (np.diff(own) == 1).all() else frames[own] for own in places]


def check_first_image(key: str, meta: Metadata, tables: Tables) -> None:
    """Raise before the long read if the images were not downloaded."""
    for file, cell in _cells(key, tables):
        _image_file(cell, file, key, meta)
        return


def read_videos(
    camera: Camera,
    key: str,
    meta: Metadata,
    tables: Tables,
    values: Mapping[str, np.ndarray],
    rows: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """The frames for each episode's `rows`, from its video. `values` has the rows' numbers and timestamps."""
    numbers = [int(values["episode_index"][own[0]]) for own in rows]
    if key in tables.types and tables.types[key].num_fields:  # version 1: each row names a video and a time
        cells = [cell.as_py() or {} for _, cell in _cells(key, tables)]
        places = [(meta.inside(cells[own[0]].get("path")), 0.0, np.inf) for own in rows]
        timestamps = np.array([cell.get("timestamp") for cell in cells], float)
    else:
        places = meta.videos(key, numbers)
        timestamps = _row_timestamps(meta, values)
    _check_present({number: place[0] for number, place in zip(numbers, places, strict=True)})
    times_of, depth_scale = lru_cache(1)(frame_times), _depth_scale(key, meta)
    return [
        camera.video(
            file, _row_times(file, times_of(file), start, stop, timestamps[own], number), depth_scale
        )
        for (file, start, stop), number, own in zip(places, numbers, rows, strict=True)
    ]


def _cells(key: str, tables: Tables) -> Iterator[tuple[Path, Any]]:
    return ((file, cell) for file, batch in tables.batches([key], _BATCH) for cell in batch[key])


def _image_file(cell: Any, table: Path, key: str, meta: Metadata) -> tuple[bytes, str]:
    """The bytes of the image that a cell holds or names, and its place for a message."""
    content, name = (cell[part].as_py() if cell.is_valid else None for part in ("bytes", "path"))
    if content is None and name and meta.inside(name).is_file():
        content = meta.inside(name).read_bytes()
    if not content:
        raise ValueError(
            f"{table}: column {key!r} does not hold numbers, and its image {name!r} is missing; "
            "download the images too"
        )
    return content, f"{table}: the image {name or ''!r} in column {key!r}"


def _check_present(videos: Mapping[int, Path]) -> None:
    if missing := [number for number, file in videos.items() if not file.is_file()]:
        others = f", as are those of episodes {first_few(missing[1:])}" if missing[1:] else ""
        here = sorted(videos.keys() - missing)
        advice = f", or read what is here, as in episodes={here[0]}" if here else ""
        raise ValueError(
            f"{videos[missing[0]]}, the video of episode {missing[0]}, is missing{others}; "
            f"download it{advice}"
        )


def _row_timestamps(meta: Metadata, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each row's seconds since its episode's start; NaN if the dataset does not say."""
    if "timestamp" in values and values["timestamp"].dtype.kind in "iuf":
        return values["timestamp"].astype(float)
    if "frame_index" in values and meta.info.get("fps"):
        return values["frame_index"] / meta.info["fps"]
    return np.full(len(values["episode_index"]), np.nan)


def _row_times(
    file: Path, times: np.ndarray, start: float, stop: float, timestamps: np.ndarray, episode: int
) -> np.ndarray:
    """The time of each row's frame, among a video's `times`. The episode lies from `start` to `stop`.

    As in LeRobot, a row takes the frame at its timestamp. Timestamps from a real clock fit no frame exactly.
    The rows then take the frames in turn if there is one for each, or else the nearest.
    """
    half_frame = np.median(np.diff(times)) / 2 if len(times) > 1 else _EXACT
    times = times[(times >= start - half_frame) & (times < stop - half_frame)]
    nearest, error = np.zeros(1, int), np.inf
    if len(times) and (np.diff(timestamps) >= 0).all() and (len(timestamps) == 1 or np.ptp(timestamps)):
        nearest = np.searchsorted((times[1:] + times[:-1]) / 2, start + timestamps)
        error = np.abs(times[nearest] - start - timestamps).max()
    if error <= _EXACT:
        return times[nearest]
    if len(times) == len(timestamps):
        return times
    if error <= half_frame + _EXACT and len(times) - nearest[-1] <= 2 + _SPARE_SHARE * len(times):
        return times[nearest]
    held = f" from {times[0] - start:.4g} s to {times[-1] - start:.4g} s" if len(times) else ""
    raise ValueError(
        f"{file} has {counted(len(times), 'frame')}{held}, but the length of episode {episode} is "
        f"{len(timestamps):,}, with timestamps from {timestamps[0]:.4g} s to {timestamps[-1]:.4g} s; "
        "download both again, or leave the episode out with episodes="
    )


def _depth_scale(key: str, meta: Metadata) -> DepthScale | None:
    """For a depth camera, the inverse of LeRobot's quantisation.

    LeRobot spreads a video's levels evenly over depth, or over log(depth + shift), from `depth_min` to
    `depth_max`. Other tools write 16-bit millimetres, and none of those settings.
    """
    info = meta.video_info(key)
    given = {name: info[name] for name in _DEPTH_DEFAULTS if name in info}
    if not (info.get("is_depth_map") or given):
        return (lambda levels, bits: levels) if "depth" in key.lower() else None
    low, high, shift, use_log = (_DEPTH_DEFAULTS | given).values()
    if not all(isinstance(value, int | float) for value in (low, high, shift, use_log)) or not (
        low < high and (low + shift > 0 or not use_log)
    ):
        raise ValueError(
            f"{meta.root}: the depth settings of {key}, {given}, are not valid; correct info.json"
        )

    def to_depth(levels: np.ndarray, bits: int) -> np.ndarray:
        if bits == 16 and not given:
            return levels
        share = levels / (2**bits - 1)
        if use_log:
            return (low + shift) * ((high + shift) / (low + shift)) ** share - shift
        return low + (high - low) * share

    return to_depth
