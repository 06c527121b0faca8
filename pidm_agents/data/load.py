"""`load_demos`: a file or folder in any supported format."""

import importlib
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pidm_agents.base.messages import unknown
from pidm_agents.data import repair
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.files import StrPath
from pidm_agents.data.formats.archive import PICKLE_ADVICE
from pidm_agents.data.formats.limits import MAX_GIGABYTES, Budget
from pidm_agents.data.formats.names import listed, natural_key
from pidm_agents.data.formats.navigation import without_companions
from pidm_agents.data.formats.splitting import OneEpisodeWarning


@dataclass(frozen=True)
class Format:
    """A format whose module ``formats.<name>`` has a function ``read_<name>(path, budget, **options)``."""

    suffixes: tuple[str, ...]
    options: tuple[str, ...]
    markers: tuple[str, ...] = ()  # files that show a folder to be one dataset


_KEYS = ("observations", "actions", "rewards", "episode", "done", "episode_length")
FORMATS = {
    "npz": Format((".npz",), _KEYS),
    "npy": Format((".npy",), _KEYS),
    "csv": Format((".csv", ".tsv", ".txt"), (*_KEYS, "step", "delimiter", "decimal", "encoding")),
    "hdf5": Format((".hdf5", ".h5"), (*_KEYS, "mask")),
    "zarr": Format((".zarr",), (*_KEYS, "sparse"), (".zgroup", "zarr.json", "meta/episode_ends")),
    "minari": Format((), ("observations",), ("data/metadata.json",)),
    "lerobot": Format((".parquet",), (*_KEYS, "step"), ("meta/info.json", "data/chunk-000")),
}
_COMMON = ("format", "shift_actions", "trim_idle", "end_at", "flatten", "env_id", "max_gigabytes")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")


def load_demos(
    path: StrPath,
    *,
    format: str | None = None,
    shift_actions: int = 0,
    trim_idle: bool = False,
    end_at: Sequence[float] | None = None,
    flatten: bool = False,
    env_id: str | None = None,
    max_gigabytes: float = MAX_GIGABYTES,
    **options: Any,
) -> Demonstrations:
    """Read a file, a folder of files, a dataset's folder, or the id of a local Minari dataset.

    `format` is a key of `FORMATS`, for a name that does not tell. `options` name the columns or keys
    where they are not the usual ones: ``observations``, ``actions``, ``rewards``, ``episode``, ``done``
    and those of the format. `flatten`, `shift_actions`, `end_at` (a column and a value) and `trim_idle`
    apply the functions in `repair`, in that order. `env_id` says where the episodes were recorded.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"load_demos takes a path, not a {type(path).__name__}; see Demonstrations.from_arrays"
        )
    if format is not None and format not in FORMATS:
        raise ValueError(unknown("format", format, FORMATS))
    for option, flag in {"trim_idle": trim_idle, "flatten": flatten}.items():
        if flag not in (True, False):
            raise ValueError(f"{option} is true or false, not {flag!r}")
    demos = _read(locate(path), format, Budget(max_gigabytes), options)
    if flatten:
        demos = repair.flatten(demos)
    if shift_actions:
        demos = repair.shift_actions(demos, shift_actions)
    if end_at is not None:
        match end_at:
            case [int(column), int(value) | float(value)]:
                demos = repair.end_at(demos, column, value)
            case _:
                raise ValueError(f"end_at takes a column and a value, as in [0,0.5], not {end_at!r}")
    if trim_idle:
        demos = repair.trim_idle(demos)
    return demos if env_id is None else replace(demos, env_id=env_id)


def minari_root() -> Path:
    """Where Minari keeps the datasets that it knows by id."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def locate(path: StrPath) -> Path:
    """The existing file or folder that a path or a Minari id names."""
    if not os.fspath(path):
        raise ValueError("the path of the demonstrations is empty; give a file or a folder")
    for place in (Path(path).expanduser(), minari_root() / path):
        if place.exists():
            return place
    raise FileNotFoundError(
        f"{path} does not exist; give a file, a folder or the id of a local Minari dataset"
    )


def format_of(path: Path) -> str | None:
    """The format that a file's suffix or a dataset's folder shows, if any."""
    for name, form in FORMATS.items():
        if path.is_dir() and any((path / marker).exists() for marker in form.markers):
            return name
        if not path.is_dir() and path.suffix.lower() in form.suffixes:
            return name
    return None


def _read(path: Path, format: str | None, budget: Budget, options: dict[str, Any]) -> Demonstrations:
    if not path.is_dir():
        return _read_file(path, format, budget, options)
    name = format or format_of(path)
    if name and FORMATS[name].markers:
        return _reader(name, options)(path, budget, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OneEpisodeWarning)  # a file an episode is what a folder means
        parts = {file: _read_file(file, format, budget, options) for file in _files(path, format)}
    return _joined(parts)


def _read_file(path: Path, format: str | None, budget: Budget, options: dict[str, Any]) -> Demonstrations:
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file; save the data to a file first")
    with path.open("rb") as file:
        start = file.read(128)
    if not start:
        raise ValueError(f"{path} is empty; record or copy it again")
    if start.startswith(b"\x80") or (format is None and path.suffix.lower() in _PICKLES):
        raise ValueError(f"{path} is a pickle; {PICKLE_ADVICE}")
    if start.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path} is a Git LFS pointer, not the data; run `git lfs pull` in its repository")
    zipped_arrays = start.startswith(b"PK") and b".npy" in start  # `Demonstrations.save` takes any name
    name = format or ("npz" if zipped_arrays else format_of(path))
    if name is None and path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a spreadsheet; save it as CSV")
    if name is None and path.suffix.lower() in (".zip", ".gz", ".tar"):
        raise ValueError(f"{path} is an archive; unpack it first")
    if name is None:
        raise ValueError(
            f"cannot tell the format of {path} from its name; give format= as one of {', '.join(FORMATS)}"
        )
    return _reader(name, options)(path, budget, **options)


def _reader(name: str, options: dict[str, Any]) -> Callable[..., Demonstrations]:
    known = (*FORMATS[name].options, *_COMMON)
    for option in options:
        if option not in known:
            raise ValueError(unknown(f"{name} option", option, known))
    return getattr(importlib.import_module(f"pidm_agents.data.formats.{name}"), f"read_{name}")


def _files(folder: Path, format: str | None) -> list[Path]:
    """A folder's recordings in the natural order of their names, whatever order the disk has."""
    entries = sorted(
        (e for e in folder.iterdir() if e.name[0] not in ".~"), key=lambda e: natural_key(e.name)
    )
    files = [entry for entry in entries if not entry.is_dir() and format_of(entry)]
    files = without_companions([file for file in files if file.suffix.lower() != ".txt"] or files)
    kinds = sorted({str(format_of(file)) for file in files})
    if format is None and len(kinds) > 1:
        raise ValueError(
            f"{folder} holds {' and '.join(kinds)} files; say which to read, as in format={kinds[0]}"
        )
    if not (files := [file for file in files if format in (None, format_of(file))]):
        raise ValueError(
            f"{folder} holds no {format or 'demonstration'} files, but {listed(e.name for e in entries)}; "
            "give the folder that holds the recordings themselves"
        )
    return files


def _joined(parts: dict[Path, Demonstrations]) -> Demonstrations:
    origin = {}
    for field in ("task", "env_id"):
        files = {getattr(part, field): file for file, part in parts.items() if getattr(part, field)}
        if len(files) > 1:
            (one, first), (other, second) = list(files.items())[:2]
            raise ValueError(
                f"{first} is of {one}, but {second} is of {other}; keep each task in its own folder"
            )
        origin[field] = next(iter(files), None)
    sources = {part.source for part in parts.values()}
    episodes = [episode for part in parts.values() for episode in part]
    return Demonstrations(episodes, source=sources.pop() if len(sources) == 1 else None, **origin)
