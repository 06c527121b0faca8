"""``data.load.FORMATS`` and its entries, as release 0.1.0 had them. Formats are now in a registry."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    options: tuple[str, ...]
    markers: tuple[str, ...] = ()


_KEYS = ("observations", "actions", "rewards", "episode", "done", "episode_length")
_RELEASED = {
    "npz": Format((".npz",), _KEYS),
    "npy": Format((".npy",), _KEYS),
    "csv": Format((".csv", ".tsv", ".txt"), (*_KEYS, "step", "delimiter", "decimal", "encoding")),
    "hdf5": Format((".hdf5", ".h5"), (*_KEYS, "mask")),
    "zarr": Format((".zarr",), (*_KEYS, "sparse"), (".zgroup", "zarr.json", "meta/episode_ends")),
    "minari": Format((), ("observations",), ("data/metadata.json",)),
    "lerobot": Format((".parquet",), (*_KEYS, "step"), ("meta/info.json", "data/chunk-000")),
}


class ReleasedFormats(Mapping[str, Format]):
    """The formats of that release, to be read only."""

    def __getitem__(self, name: str) -> Format:
        return _RELEASED[name]

    def __setitem__(self, name: str, form: Format) -> None:
        raise TypeError(f"FORMATS can no longer be changed; call register_format({name!r}, reader, ...)")

    def __iter__(self) -> Iterator[str]:
        return iter(_RELEASED)

    def __len__(self) -> int:
        return len(_RELEASED)
