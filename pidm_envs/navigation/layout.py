"""Read a layout's text into a grid of cells."""

import re
import textwrap
from dataclasses import dataclass, field
from string import ascii_lowercase

MAX_CELLS = 200  # along each side
MAX_CHARACTERS = 100_000
WALL, FLOOR, START = "#", ".", "@"
LEGEND = (
    "use '#' for a wall, '@' for the start, 'a' to 'z' for the goals in order, and '.' or a space for floor"
)


@dataclass(frozen=True)
class Layout:
    """A rectangle of cells. Two layouts are equal when their cells are, however they were typed."""

    rows: tuple[str, ...]
    # The (column, row) cell of the start and then of each goal, and where each stands in the user's text.
    markers: tuple[tuple[int, int], ...] = field(compare=False)
    marker_places: tuple[str, ...] = field(compare=False)


def parse_layout(text: str) -> Layout:
    """Read `text`, ignoring shared indentation, trailing spaces, and blank lines above and below."""
    if not isinstance(text, str):
        raise TypeError(
            f"layout must be the map as text, not {type(text).__name__}; "
            "for a file, pass Path(name).read_text(encoding='utf-8')"
        )
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"layout has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}; "
            f"draw it with at most {MAX_CELLS} × {MAX_CELLS} cells"
        )
    if re.fullmatch(r"[^#@\n]{1,255}\.[a-z]{2,4}", text):
        raise ValueError(
            f"layout must be the map, not a file's name; pass Path({text!r}).read_text(encoding='utf-8')"
        )
    lines = [line.rstrip() for line in text.removeprefix("\ufeff").splitlines()]
    drawn = [number for number, line in enumerate(lines) if line]
    if not drawn:
        raise ValueError(f"layout is empty; {LEGEND}")
    first = drawn[0]
    lines = lines[first : drawn[-1] + 1]
    indents = _indents(lines, follows_quotes=first == 0)
    rows = [line[indent:].replace(" ", FLOOR) for line, indent in zip(lines, indents, strict=True)]

    def place(column: int, row: int) -> str:
        return f"line {first + row + 1}, column {indents[row] + column + 1}"

    width = max(map(len, rows))
    if max(width, len(rows)) > MAX_CELLS:
        row = next(row for row, cells in enumerate(rows) if row == MAX_CELLS or len(cells) > MAX_CELLS)
        raise ValueError(
            f"layout has {width} × {len(rows)} cells and passes the limit of {MAX_CELLS} × {MAX_CELLS} "
            f"at {place(MAX_CELLS if row < MAX_CELLS else 0, row)}; draw it with fewer cells"
        )

    found: dict[str, tuple[int, int]] = {}
    for row, cells in enumerate(rows):
        for match in re.finditer(r"[^#.]", cells):
            symbol, here = match[0], place(match.start(), row)
            if symbol not in START + ascii_lowercase:
                raise ValueError(f"layout has an unknown character {symbol!r} at {here}; {LEGEND}")
            if symbol in found:
                kind = "starts" if symbol == START else "goals"
                raise ValueError(
                    f"layout has two {kind} '{symbol}', at {place(*found[symbol])} and at {here}; "
                    "keep one of them"
                )
            found[symbol] = (match.start(), row)
    if START not in found:
        raise ValueError("layout has no start; put one '@' on the floor")
    letters = sorted(found.keys() - {START})
    if not letters:
        raise ValueError("layout has no goal; put 'a' on the floor, then 'b', 'c' and so on")
    for letter, expected in zip(letters, ascii_lowercase, strict=False):
        if letter != expected:
            raise ValueError(
                f"layout has goal '{letter}' at {place(*found[letter])} but no goal '{expected}'; "
                "letter the goals from 'a' without a gap"
            )
    markers = tuple(found[symbol] for symbol in [START, *letters])
    return Layout(
        rows=tuple(cells.ljust(width, FLOOR) for cells in rows),
        markers=markers,
        marker_places=tuple(place(*cell) for cell in markers),
    )


def _indents(lines: list[str], follows_quotes: bool) -> list[int]:
    """How many characters of each line are indentation rather than floor."""
    shared = _shared_indent(lines)
    rest = _shared_indent(lines[1:])
    if not follows_quotes or lines[0][0].isspace() or rest == 0:
        return [shared] * len(lines)
    # Only the first line is at the margin. Either it was typed straight after the opening quotes of an
    # indented string, or the other lines begin with floor. The right-hand edge tells which.
    widest = max(map(len, lines[1:]))
    if widest - rest == len(lines[0]):
        return [0] + [rest] * (len(lines) - 1)
    if widest <= len(lines[0]):
        return [0] * len(lines)
    raise ValueError(
        "layout is indented from line 2 but not on line 1, so its left edge is unclear; "
        "begin the text with a line break, or write the floor as '.'"
    )


def _shared_indent(lines: list[str]) -> int:
    """How much leading whitespace `lines` have in common. The last must not be blank."""
    text = "\n".join(lines)
    return len(text.rpartition("\n")[2]) - len(textwrap.dedent(text).rpartition("\n")[2])
