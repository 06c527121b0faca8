"""`load_demos`: a file or folder in any supported format."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pidm_agents.data import repair
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.files import StrPath
from pidm_agents.data.formats import paired
from pidm_agents.data.formats.archive import PICKLE_ADVICE
from pidm_agents.data.formats.damage import blaming_pointers, check_shards, refuse_pointer
from pidm_agents.data.formats.limits import MAX_GIGABYTES, Budget
from pidm_agents.data.formats.minari import minari_root
from pidm_agents.data.formats.names import Names, listed, split_names, visible_entries
from pidm_agents.data.formats.navigation import without_companions
from pidm_agents.data.formats.registry import (
    BUILT_IN,
    FORMATS,
    format_of,
    formats_by_suffix,
    get_format,
    list_formats,
    suffixes_of,
)
from pidm_agents.data.formats.splitting import OneEpisodeWarning
from pidm_agents.data.selection import merge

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
    observation_names: Names = (),
    action_names: Names = (),
    max_gigabytes: float = MAX_GIGABYTES,
    **options: Any,
) -> Demonstrations:
    """Read a file, a folder of files, a dataset's folder, or the id of a local Minari dataset.

    `format` is one of `list_formats`, for a name that does not tell. `options` name the columns or keys
    where they are not the usual ones: ``observations``, ``actions``, ``rewards``, ``episode``, ``done``
    and those of the format. A table's ``actions`` may also name a second file.

    `flatten`, `shift_actions`, `end_at` (a column and a value) and `trim_idle`
    apply the functions in `repair`, in that order. `env_id` says where the episodes were recorded.
    `observation_names` and `action_names` give the columns new names, by which sets are then joined.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"load_demos takes a path, not a {type(path).__name__}; see Demonstrations.from_arrays"
        )
    for option, flag in {"trim_idle": trim_idle, "flatten": flatten}.items():
        if flag not in (True, False):
            raise ValueError(f"{option} is true or false, not {flag!r}")
    demos = _read(locate(path), format, Budget(max_gigabytes), options)
    if flatten:
        demos = repair.flatten(demos)
    demos = demos.named(split_names(observation_names), split_names(action_names))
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


def _read(path: Path, format: str | None, budget: Budget, options: dict[str, Any]) -> Demonstrations:
    name = format or (format_of(path) if path.is_dir() else None)
    tables = name in (None, "csv", "npy")
    if tables and (files := paired.named_files(path, options)):
        return paired.read_paired(files, budget, options)
    if not path.is_dir():
        return _read_file(path, format, budget, options)
    if name:
        form = get_format(name)
        # A bare reader that finds no file named after it is taken to read folders.
        if form.markers or not (form.suffixes or any(path.glob(f"*.{name}"))):
            with blaming_pointers(path, form.markers):
                return form.read(name, path, budget, options)
    pairs = paired.recordings(path) if tables else []
    with warnings.catch_warnings():
        if len(pairs) != 1:  # a file an episode is what a folder means
            warnings.simplefilter("ignore", OneEpisodeWarning)
        if pairs:
            return merge([paired.read_paired(files, budget, options) for files in pairs])
        return merge([_read_file(file, format, budget, options) for file in _files(path, format)])


def _read_file(path: Path, format: str | None, budget: Budget, options: dict[str, Any]) -> Demonstrations:
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file; save the data to a file first")
    with path.open("rb") as file:
        start = file.read(128)
    if not start:
        raise ValueError(f"{path} is empty; record or copy it again")
    refuse_pointer(path)
    zipped = start.startswith(b"PK") and b".npy" in start
    saved = zipped and b"episodes.npy" in start  # by `Demonstrations.save`, which takes any name
    name, suffix = format or ("npz" if saved else format_of(path)), path.suffix.lower()
    if name is None or name in BUILT_IN:  # another's format may start with any bytes
        if start.startswith(b"\x80") or (format is None and suffix in _PICKLES):
            raise ValueError(f"{path} is a pickle; {PICKLE_ADVICE}")
        name = format or ("npz" if zipped else name)
    if name is None and suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a spreadsheet; save it as CSV")
    if name is None and suffix in (".zip", ".gz", ".tar"):
        raise ValueError(f"{path} is an archive; unpack it first")
    if name is None:
        raise ValueError(
            f"cannot tell the format of {path} from its name; give format= as one of "
            f"{', '.join(list_formats())}{_failed_plugins()}"
        )
    return get_format(name).read(name, path, budget, options)


def _files(folder: Path, format: str | None) -> list[Path]:
    """A folder's recordings in the natural order of their names, whatever order the disk has."""
    entries = visible_entries(folder)
    files = [entry for entry in entries if not entry.is_dir()]
    if format is None:
        found = formats_by_suffix(files)
    else:
        suffixes = tuple(suffixes_of(format))
        found = {file: format for file in files if file.name.lower().endswith(suffixes)}
    files = without_companions([file for file in found if file.suffix.lower() != ".txt"] or list(found))
    if not files:
        raise ValueError(
            f"{folder} holds no {format or 'demonstration'} files, but {listed(e.name for e in entries)}; "
            f"give the folder that holds the recordings themselves{'' if format else _failed_plugins()}"
        )
    if len(kinds := sorted({found[file] for file in files})) > 1:
        raise ValueError(
            f"{folder} holds {' and '.join(kinds)} files; say which to read, as in format={kinds[0]}"
        )
    check_shards(files)
    return files


def _failed_plugins() -> str:
    """For a path that no format claims, the plug-ins that could not be asked."""
    return "".join(f"; {reason}" for reason in map(FORMATS.unavailable, list_formats()) if reason)
