"""What a LeRobot dataset says of itself, in each of its layouts.

Version 1 has ``meta_data/`` and ``train/*.arrow``. Version 2 has ``meta/*.jsonl``, and a parquet file and
a video for each episode. Version 3 has ``meta/episodes/``, which places each episode in shared files.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from pidm_agents.data.formats.lerobot_tables import Tables, refuse_pointer
from pidm_agents.data.formats.names import natural_key

_INFO = ("meta/info.json", "meta_data/info.json")
_FIELD = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")


class Metadata:
    """The metadata of the dataset that `path` is, or lies in. For a plain table it is empty."""

    def __init__(self, path: Path) -> None:
        self.path, self.root = path, path if path.is_dir() else path.parent
        self.info: dict[str, Any] = {}
        above = [folder.parent for folder in path.absolute().parents[:2] if folder.name in ("data", "train")]
        own = [path.absolute().parent] if path.is_dir() and path.name in ("data", "train") else []
        for root in [*([path] if path.is_dir() else []), *own, *above]:
            if file := next((root / name for name in _INFO if (root / name).is_file()), None):
                with _reading(file):
                    self.root, self.info = root, {**json.loads(file.read_bytes())}
                    self._check()
                break
        self.features: dict[str, dict[str, Any]] = self.info.get("features") or {}
        self.whole = bool(self.info) and (self.root == path or bool(own))

    def _check(self) -> None:
        for key in ("fps", "total_episodes", "total_frames", "chunks_size"):
            if self.info.get(key) is not None and not 0 <= self.info[key] < math.inf:
                raise ValueError(f"{key} is {self.info[key]}")
        if not all(isinstance(feature, dict) for feature in (self.info.get("features") or {}).values()):
            raise ValueError("a feature is not described")

    @cached_property
    def episodes(self) -> dict[int, dict[str, Any]]:
        """What is said of each episode: its ``length``, and in version 3 where it lies."""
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

    def names(self, key: str) -> list[str]:
        """What a feature's numbers are called: in a list, nested lists, or a table of lists or positions."""

        def flat(names: Any) -> list[str]:
            if isinstance(names, dict):
                placed = all(isinstance(value, int) for value in names.values())
                names = sorted(names, key=names.__getitem__) if placed else list(names.values())
            if isinstance(names, list):
                return [name for part in names for name in flat(part)]
            return [names] if isinstance(names, str) else []

        return flat(self.features.get(key, {}).get("names"))

    def files(self, episodes: Sequence[int] | None) -> list[Path]:
        """The tables of steps: only those of `episodes`, where the metadata places them all."""
        if not self.path.is_dir():
            return [self.path]
        if episodes is not None and self.whole:
            placed = list(dict.fromkeys(map(self.data_file, episodes)))
            if len(present := [file for file in placed if file and file.is_file()]) == len(placed):
                return present
        declared = str(self.info.get("data_path", "data")).partition("/")[0].strip(".") or "data"
        folders = (self.path / name for name in (declared, "data", "train", ""))
        folder = next(folder for folder in folders if folder.is_dir())
        if (state := folder / "state.json").is_file():  # which leaves out the caches beside the shards
            with _reading(state):
                shards = json.loads(state.read_bytes())["_data_files"]
                if files := [folder / Path(shard["filename"]).name for shard in shards]:
                    return files
        for pattern in ("[!.]*.parquet", "[!.]*.arrow"):
            found = (f for f in folder.rglob(pattern) if f.relative_to(folder).parts[0] != "meta")
            if files := [file for file in found if not file.match("cache-*.arrow")]:
                return sorted(files, key=natural_key)
        raise ValueError(f"{self.path} holds no parquet files; download the dataset's data folder too")

    def data_file(self, episode: int) -> Path | None:
        """The table that should hold an episode, if the metadata says."""
        return self._placed("data_path", episode, "data")

    def video(self, key: str, episode: int) -> tuple[Path, tuple[float, float] | None]:
        """The video of an episode, and the seconds at which the episode starts and ends in a shared one."""
        if (file := self._placed("video_path", episode, f"videos/{key}", video_key=key)) is None:
            raise ValueError(
                f"the metadata of {self.root} does not say where the video {key} of episode {episode} is; "
                "download its meta folder again"
            )
        if f"videos/{key}/file_index" not in (row := self.episodes.get(episode, {})):
            return file, None
        with _reading(self.root / "meta/episodes"):
            start, stop = (float(row[f"videos/{key}/{end}_timestamp"]) for end in ("from", "to"))
            if not 0 <= start <= stop < 1e9:
                raise ValueError(f"episode {episode} runs from {start} s to {stop} s")
        return file, (start, stop)

    def inside(self, relative: object) -> Path:
        """A file that the dataset names. It may not name one outside itself."""
        if (path := Path(str(relative))).anchor or ".." in path.parts:
            raise ValueError(
                f"{self.root} names {path}, which is outside it; move the file in and correct that"
            )
        return self.root / path

    def _placed(self, template: str, episode: int, prefix: str, **fields: Any) -> Path | None:
        if not isinstance(pattern := self.info.get(template), str):
            return None
        chunk = episode // (int(self.info.get("chunks_size") or 0) or 1000)
        fields |= {"episode_index": episode, "episode_chunk": chunk}
        if "{file_index" in pattern:
            row = self.episodes.get(episode, {})
            fields |= {name: row.get(f"{prefix}/{name}") for name in ("chunk_index", "file_index")}
        if any(fields.get(name) is None for name, _ in _FIELD.findall(pattern)):
            return None
        with _reading(self.root / "meta"):
            relative = _FIELD.sub(lambda field: format(fields[field[1]], field[2] or ""), pattern)
        return self.inside(relative)

    def _present(self, *patterns: str) -> list[Path]:
        return [file for pattern in patterns for file in sorted(self.root.glob(pattern))] if self.info else []


def _rows(file: Path) -> list[dict[str, Any]]:
    if file.suffix == ".jsonl":
        with _reading(file):
            return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
    table = Tables([file])
    wanted = [name for name in table.header if not name.startswith("stats/")]
    return [row for _, batch in table.batches(wanted, None) for row in batch.to_pylist()]


@contextmanager
def _reading(file: Path, *errors: type[Exception]) -> Iterator[None]:
    faults: tuple[type[Exception], ...]
    faults = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, *errors)
    try:
        yield
    except faults as error:
        if file.is_file():
            refuse_pointer(file)
        raise ValueError(
            f"{file} is cut off, or is not LeRobot's metadata ({type(error).__name__}: {error}); "
            "copy or download it again"
        ) from error
