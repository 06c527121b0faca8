"""A LeRobot dataset's metadata, in each of its layouts.

Version 1 has ``meta_data/`` and ``train/*.arrow``. Version 2 has ``meta/*.jsonl``, and a parquet file and
a video for each episode. Version 3 has ``meta/episodes/``, which places each episode in shared files.
"""

import json
import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from pidm_agents.data.formats.arrow_tables import Table
from pidm_agents.data.formats.damage import MALFORMED, refuse_pointer

_INFO = ("meta/info.json", "meta_data/info.json")
_FIELD = re.compile(r"\{(\w+)(?::(0?\d?d?))?\}")
_USUAL_PATHS = {  # in version 2, and in version 3
    "data_path": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    ),
    "video_path": (
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}


class Metadata:
    """The metadata of the dataset that `path` is, or lies in. For a plain table it is empty."""

    def __init__(self, path: Path) -> None:
        self.path, self.root = path, path if path.is_dir() else path.parent
        self.info: dict[str, Any] = {}
        folders = (path.absolute(), *path.absolute().parents[:2])
        inner = [folder for folder in folders if folder.name in ("data", "train") and folder.is_dir()]
        for root in [path, *(folder.parent for folder in inner)]:
            if file := next((root / name for name in _INFO if (root / name).is_file()), None):
                with _reading(file):
                    self.root, self.info = root, {**json.loads(file.read_bytes())}
                    self._check()
                break
        self.features: dict[str, dict[str, Any]] = self.info.get("features") or {}
        # Whether `path` is the dataset or its folder of tables, and not one file or chunk.
        self.whole = bool(self.info) and (self.root == path or path.absolute() in inner)

    def _check(self) -> None:
        for key in ("fps", "total_episodes", "total_frames", "chunks_size"):
            value = self.info.get(key)
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise ValueError(f"{key} must be a number of at least 0, not {value!r}")
        if not all(isinstance(feature, dict) for feature in (self.info.get("features") or {}).values()):
            raise ValueError("a feature is not described")

    @cached_property
    def episodes(self) -> dict[int, dict[str, Any]]:
        """Each episode's record: its ``length``, and in version 3 its places in the shared files."""
        if (file := self.root / "meta_data/episode_data_index.safetensors").is_file():
            import safetensors.numpy

            with _reading(file, safetensors.SafetensorError):
                index = safetensors.numpy.load_file(file)
                return {i: {"length": int(n)} for i, n in enumerate(index["to"] - index["from"])}
        episodes: dict[int, dict[str, Any]] = {}
        for file in self._present("meta/episodes.jsonl", "meta/episodes/*/[!.]*.parquet"):
            rows = _rows(file)
            with _reading(file):
                episodes |= {int(row["episode_index"]): row for row in rows}
        return episodes

    @cached_property
    def tasks(self) -> dict[int, str]:
        """The text of each ``task_index``. Version 3 keeps it in the index of a pandas table."""
        tasks: dict[int, str] = {}
        for file in self._present("meta/tasks.jsonl", "meta/tasks.parquet"):
            rows = _rows(file)
            with _reading(file):
                tasks |= {int(r["task_index"]): str(r.get("task", r.get("__index_level_0__"))) for r in rows}
        return tasks

    @property
    def robot(self) -> str | None:
        """Its ``robot_type``."""
        return robot if isinstance(robot := self.info.get("robot_type"), str) else None

    @property
    def has_first_calibration(self) -> bool:
        """Whether it is from before June 2025, when an arm's joints got new zeros, directions and names."""
        return any(name.startswith("main_") for name in self.names("action"))

    def names(self, key: str) -> list[str]:
        """The names of a feature's columns, from a list, nested lists, or a dict of lists or positions."""

        def flat(names: Any) -> list[str]:
            if isinstance(names, dict):
                placed = all(isinstance(value, int) for value in names.values())
                names = sorted(names, key=names.__getitem__) if placed else list(names.values())
            if isinstance(names, list):
                return [name for part in names for name in flat(part)]
            return [names] if isinstance(names, str) else []

        return flat(self.features.get(key, {}).get("names"))

    def length(self, episode: int) -> int | None:
        """An episode's number of rows, if it is listed."""
        length = self.episodes.get(episode, {}).get("length")
        return length if isinstance(length, int) else None

    def video_info(self, key: str) -> dict[str, Any]:
        """A camera's encoding settings, without the prefix ``video.`` that some versions give them."""
        parts = (self.features.get(key, {}).get(part) for part in ("video_info", "info"))
        items = (item for part in parts if isinstance(part, dict) for item in part.items())
        return {name.removeprefix("video."): value for name, value in items if value is not None}

    def data_file(self, episode: int) -> Path | None:
        """The table that should hold an episode, if the metadata says."""
        return self._locate("data_path", episode, "data")

    def videos(self, key: str, episodes: Sequence[int]) -> list[tuple[Path, float, float]]:
        """Each episode's video, with the seconds at which it and the next episode there start."""
        starts = defaultdict(list)  # by file
        for row in self.episodes.values():
            file, start, _ = self._span(key, row)
            starts[file].append(start)
        for own in starts.values():
            own.sort()
        places = []
        for episode in episodes:
            if (path := self._locate("video_path", episode, f"videos/{key}", video_key=key)) is None:
                raise ValueError(
                    f"the metadata of {self.root} does not say where the video {key} of episode {episode} "
                    "is; download its meta folder again"
                )
            # Writers differ on whether `to_timestamp` is the last frame's time or the time after it.
            file, start, end = self._span(key, self.episodes.get(episode, {}))
            following = bisect_right(starts[file], start)
            stop = max(starts[file][following], end) if following < len(starts[file]) else math.inf
            places.append((path, start, stop))
        return places

    def _span(self, key: str, row: dict[str, Any]) -> tuple[tuple[Any, Any], float, float]:
        """From an episode's record, the numbers of its video, and its start and end there in seconds."""
        parts = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        chunk, file, start, end = (row.get(f"videos/{key}/{part}") for part in parts)
        with _reading(self.root / "meta/episodes"):
            if not 0 <= float(start or 0) < 1e9:
                raise ValueError(f"episode {row['episode_index']} starts at {start} s")
            return (chunk, file), float(start or 0), float(end or 0)

    def inside(self, relative: object) -> Path:
        """A file that the dataset names. It may not name one outside itself."""
        if (path := Path(str(relative))).anchor or ".." in path.parts:
            raise ValueError(
                f"{self.root} names {path}, which is outside it; move the file in and correct that"
            )
        return self.root / path

    def _locate(self, template: str, episode: int, prefix: str, **fields: Any) -> Path | None:
        """An episode's file by the dataset's template or, if only that exists, by its version's usual one.

        Converted datasets often keep the other version's template, or its names for the fields.
        """
        if not isinstance(declared := self.info.get(template), str):
            return None
        row = self.episodes.get(episode, {})
        if shares_files := "data/file_index" in row or f"{prefix}/file_index" in row:
            chunk, file = row.get(f"{prefix}/chunk_index"), row.get(f"{prefix}/file_index")
        else:
            chunk = episode // (int(self.info.get("chunks_size") or 0) or 1000)
            file = episode if row else None
        fields |= {"episode_index": episode, "episode_chunk": chunk, "chunk_index": chunk, "file_index": file}
        with _reading(self.root / "meta"):
            relative = [
                _FIELD.sub(lambda field: format(fields[field[1]], field[2] or ""), pattern)
                for pattern in (declared, _USUAL_PATHS[template][shares_files])
                if all(fields.get(name) is not None for name, _ in _FIELD.findall(pattern))
            ]
        paths = list(map(self.inside, relative))
        return next((path for path in paths if path.is_file()), paths[0] if paths else None)

    def _present(self, *patterns: str) -> list[Path]:
        return [file for pattern in patterns for file in sorted(self.root.glob(pattern))] if self.info else []


def _rows(file: Path) -> list[dict[str, Any]]:
    if file.suffix == ".jsonl":
        rows = []
        for number, line in enumerate(file.read_bytes().splitlines(), 1):
            with _reading(file, line=number):
                rows += [json.loads(line)] if line.strip() else []
        return rows
    table = Table(file)
    wanted = [name for name in table.schema.names if not name.startswith("stats/")]
    return [row for batch in table.batches(wanted) for row in batch.to_pylist()]


@contextmanager
def _reading(file: Path, *errors: type[Exception], line: int | None = None) -> Iterator[None]:
    """Turn what malformed metadata raises, and `errors`, into an error that names the file."""
    faults: tuple[type[Exception], ...] = (*MALFORMED, *errors)
    try:
        yield
    except faults as error:
        refuse_pointer(file)
        cause = f"no {error}" if isinstance(error, KeyError) else str(error)
        if line:
            cause = f"line {line}: {getattr(error, 'msg', cause)}"
        raise ValueError(
            f"{file} is cut off, or is not LeRobot's metadata ({cause}); correct it, or download it again"
        ) from error
