"""Formats by name, and which one a path shows.

A package adds one by naming a `Format`, or just a reader, in the entry-point group ``pidm.formats``.
Such a plug-in is imported only for a path that no other format claims.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pidm_agents.base.plugins import PluginError, Registry
from pidm_agents.data.formats.format import Format

_KEYS = ("observations", "actions", "rewards", "episode", "done", "episode_length")
_ARRAYS = (*_KEYS, "sparse", "image_size", "bgr")
NPZ = Format(
    f"{__package__}.npz:read_npz",
    suffixes=[".npz"],
    options=_ARRAYS,
    writer=f"{__package__}.npz:write_npz",
)
NPY = Format(f"{__package__}.npy:read_npy", suffixes=[".npy"], options=(*_KEYS, "sparse"))
CSV = Format(
    f"{__package__}.csv:read_csv",
    suffixes=[".csv", ".tsv", ".txt"],
    options=(*_KEYS, "step", "delimiter", "decimal", "encoding", "header"),
    writer=f"{__package__}.csv_writer:write_csv",
)
HDF5 = Format(
    f"{__package__}.hdf5:read_hdf5",
    suffixes=[".hdf5", ".h5"],
    options=(*_ARRAYS, "mask"),
    writer=f"{__package__}.hdf5:write_hdf5",
)
ZARR = Format(
    f"{__package__}.zarr:read_zarr",
    suffixes=[".zarr"],
    markers=(".zgroup", "zarr.json", "meta/episode_ends"),
    options=_ARRAYS,
)
MINARI = Format(
    f"{__package__}.minari:read_minari",
    markers=("data/metadata.json",),
    options=("observations",),
    writer=f"{__package__}.minari:save_minari",
)
# As Hugging Face's `datasets` saves or publishes a table.
_TABLES = ("train/*.arrow", "data-*-of-*.arrow", "data/train-*.parquet")
IMITATION = Format(
    f"{__package__}.imitation:read_imitation",
    suffixes=[".arrow", ".parquet"],
    markers=(*_TABLES, "state.json", "train/state.json"),
    claims=f"{__package__}.imitation:is_imitation",
)
LEROBOT = Format(
    f"{__package__}.lerobot:read_lerobot",
    suffixes=[".parquet", ".arrow"],
    markers=("meta/info.json", "data/chunk-000", "meta_data/info.json", *_TABLES),
    options=(*_KEYS, "step", "episodes", "task", "image_size"),
)


def _is_bag(path: Path) -> bool:
    """Other programs write a ``metadata.yaml`` too, and bags may lie beside the tables made from them."""
    if not path.is_dir():
        return True
    notes = list(path.glob("metadata.yaml"))
    tables = {suffix for name, form in BUILT_IN.items() if name != "rosbag" for suffix in form.suffixes}
    if not notes and any(entry.suffix.lower() in tables - {".txt"} for entry in path.iterdir()):
        return False
    if any(re.search(r"\.(bag|mcap|db3)(\.zstd)?$", entry.name) for entry in path.iterdir()):
        return True
    return any(
        b"rosbag2_bagfile_information" in n.read_bytes() for n in notes or path.glob("*/metadata.yaml")
    )


ROSBAG = Format(
    f"{__package__}.rosbag:read_rosbag",
    suffixes=[".bag", ".mcap", ".db3"],
    markers=("metadata.yaml", "*/metadata.yaml", "*.bag", "*.mcap"),
    claims=_is_bag,
)
BUILT_IN = {
    "npz": NPZ,
    "npy": NPY,
    "csv": CSV,
    "hdf5": HDF5,
    "zarr": ZARR,
    "minari": MINARI,
    "imitation": IMITATION,
    "lerobot": LEROBOT,
    "rosbag": ROSBAG,
}
FORMATS = Registry(
    "format",
    {name: f"{__name__}:{name.upper()}" for name in BUILT_IN},
    lambda item: isinstance(item, Format) or callable(item),
    "a Format, or a function from a path to Demonstrations",
)


def register_format(name: str, reader: Any = None, **fields: Any) -> Any:
    """Make ``reader(path, **options)``, or a `Format`, known as `name`. Without one, this is a decorator.

    `fields` are those of `Format`, such as ``suffixes=[".log"]``. The suffix ``.<name>`` always counts.
    """
    if reader is None and isinstance(name, str):
        return lambda decorated: register_format(name, decorated, **fields)
    FORMATS.register(name, replace(_as_format(reader), **fields) if FORMATS.accepts(reader) else reader)
    return reader


def list_formats() -> list[str]:
    """The name of every format, ours first. Nothing is imported."""
    return FORMATS.names()


def get_format(name: str) -> Format:
    """The format known as `name`."""
    return _as_format(FORMATS.load(name))


def suffixes_of(name: str) -> list[str]:
    """The endings of the names of a format's files."""
    own = [] if name in BUILT_IN else [f".{name.lower()}"]
    return list(dict.fromkeys([*get_format(name).suffixes, *own]))


def formats_by_suffix(files: Sequence[Path]) -> dict[Path, str]:
    """The format of each file whose name shows one. Plug-ins are imported only if none of the names does."""

    def matches(formats: dict[str, Format]) -> dict[Path, str]:
        known = [(suffix, name) for name, form in formats.items() for suffix in form.suffixes]
        known += [(f".{name.lower()}", name) for name in list_formats() if name not in BUILT_IN]
        known.sort(key=lambda pair: -len(pair[0]))  # .log.gz before .gz; of equals, ours first
        found = {f: [name for suffix, name in known if f.name.lower().endswith(suffix)] for f in files}
        taken = {
            f: [n for n in names if n not in formats or f.is_dir() or formats[n].takes(f)]
            for f, names in found.items()
        }
        return {file: names[0] for file, names in taken.items() if names}

    found = matches(_already_imported())
    if any(file.suffix.lower() != ".txt" for file in found) or len(found) == len(files):
        return found
    return matches(_importable())  # a text file may be a note beside the recordings


def format_of(path: Path) -> str | None:
    """The format that a file's suffix or a dataset's folder shows, if any."""
    if not path.is_dir():
        return formats_by_suffix([path]).get(path)

    def marked(formats: dict[str, Format]) -> str | None:
        return next((name for name, form in formats.items() if form.takes(path)), None)

    ours = {suffix for form in BUILT_IN.values() for suffix in form.suffixes} - {".txt"}
    if (name := marked(_already_imported())) or any(entry.suffix.lower() in ours for entry in path.iterdir()):
        return name
    return marked(_importable())


def _already_imported() -> dict[str, Format]:
    return {name: get_format(name) for name in [*BUILT_IN, *FORMATS.registered]}


def _importable() -> dict[str, Format]:
    formats = {}
    for name in list_formats():
        with suppress(PluginError):
            formats[name] = get_format(name)
    return formats


def _as_format(item: Any) -> Format:
    return item if isinstance(item, Format) else Format(item)
