"""``data.load.FORMATS`` and its entries, as release 0.1.0 had them. Formats are now in a registry."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    options: tuple[str, ...]
    markers: tuple[str, ...] = ()


class ReleasedFormats(Mapping[str, Format]):
    """The built-in formats, to be read only."""

    def __init__(self, formats: Mapping[str, Any]) -> None:
        self._formats = formats

    def __getitem__(self, name: str) -> Format:
        form = self._formats[name]
        return Format(tuple(form.suffixes), tuple(form.options), tuple(form.markers))

    def __setitem__(self, name: str, form: Format) -> None:
        raise TypeError(f"FORMATS can no longer be changed; call register_format({name!r}, reader, ...)")

    def __iter__(self) -> Iterator[str]:
        return iter(self._formats)

    def __len__(self) -> int:
        return len(self._formats)
