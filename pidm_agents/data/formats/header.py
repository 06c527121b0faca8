"""Where a text table starts, what separates its cells, and what its columns are called."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pidm_agents.data.formats import names
from pidm_agents.data.formats.names import Selection
from pidm_agents.data.formats.sheet import ACTIONS, OBSERVATIONS

MAX_COLUMNS = 100_000
TITLE_LINES = 100
NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_VALUE = re.compile(rf"{NUMBER.pattern}|[-+]?(nan|inf)|true|false", re.IGNORECASE)
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #DIV/0!
_DELIMITERS = (",", ";", "\t", "|")
_OPTIONS = ("observations", "actions", "rewards", "episode", "done", "step")


@dataclass(frozen=True)
class Header:
    """The line above the rows, from 1. Columns that are not `named` have their numbers as `cells`."""

    line: int
    delimiter: str
    cells: list[str]
    named: bool = True


def split(line: str, delimiter: str) -> list[str]:
    """A line's cells."""
    if delimiter == " ":
        return line.split()
    if delimiter not in line and '"' not in line:  # it may be longer than `csv` lets a cell be
        return [line.strip()] if line.strip("\r\n") else []
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def find_header(lines: list[str], delimiter: str | None, named: list[str], path: Path) -> Header:
    """The line and delimiter that give the most usual or `named` names. Titles and notes may stand above."""
    usual = re.compile(f"{OBSERVATIONS}|{ACTIONS}|{names.EPISODE}")
    best: tuple[tuple[int, ...], Header] | None = None
    numeric_lines = 0
    for number, line in enumerate(lines[:TITLE_LINES], start=1):
        marks = [delimiter] if delimiter else [mark for mark in _DELIMITERS if mark in line] or [",", " "]
        splits = {mark: split(line.lstrip("#"), mark) for mark in marks if line.strip()}
        for mark, cells in splits.items():
            _check_width(len(cells), path)
            words = [cell for cell in cells if cell and not NUMBER.fullmatch(cell)]
            hits = sum(bool(usual.fullmatch(names.plain(word))) for word in words)
            hits += sum(len(names.matching(cells, name)) for name in named)
            below = next((row for other in lines[number:] if any(row := split(other, mark))), [])
            score = (hits * any(map(NUMBER.fullmatch, below)), hits, len(words))
            if any(cells) and (best is None or score > best[0]):
                best = score, Header(number, mark, cells)
            numeric_lines += bool(best and best[0][0] and mark == best[1].delimiter and not words)
        if numeric_lines > 3:
            break
    if best is None or not best[0][1]:
        for number, line in enumerate(lines[TITLE_LINES:], start=TITLE_LINES + 1):
            if any(
                re.fullmatch(OBSERVATIONS, word) or word in named for word in re.findall(r"\w+", line[:200])
            ):
                raise ValueError(
                    f"{path} has its header in line {number}, past the first {TITLE_LINES} lines; "
                    "cut off those above it"
                )
    if best is None:
        raise ValueError(f"{path} has no header in its first {TITLE_LINES} lines; it may be empty")
    return best[1]


def _check_width(width: int, path: Path) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"{path} has over {MAX_COLUMNS:,} columns; keep images in npz or HDF5")


def find_rows(lines: list[str], delimiter: str | None, header: bool | None, path: Path) -> Header:
    """The place above the first row of numbers, with the names that stand there, if any.

    `header` says whether the first line as wide as the table holds names, where it could be either.
    """
    numbered = [(i, line) for i, line in enumerate(lines) if line.strip() and not _COMMENT.match(line)]
    if not numbered:
        raise ValueError(f"{path} has no rows; record or copy it again")
    sample = [line for _, line in numbered[: TITLE_LINES + 20]][-20:]
    mark = delimiter or _delimiter_of(sample)
    rows = [cells for line in sample if (cells := _trimmed(line, mark))]
    width = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(1, 0))[0]
    _check_width(width, path)
    numeric = {i for cells in rows[-3:] for i, cell in enumerate(cells) if _VALUE.fullmatch(cell)}

    def is_row(line: str) -> bool:
        """A damaged first row is a row too, or it would be skipped as a title."""
        cells = _trimmed(line, mark)
        values = {i for i, cell in enumerate(cells) if _VALUE.fullmatch(cell)}
        wordless = re.match(r"\W*\d", line) and not re.search(r"[^\W\d]{2}", line)
        return bool(wordless or 2 * len(values) > len(cells) or (len(cells) >= width and values & numeric))

    start = next((i for i, line in numbered[:TITLE_LINES] if is_row(line)), None)
    if start is None:
        raise ValueError(f"{path} has no row of numbers in its first {TITLE_LINES} lines")
    cells = _trimmed(lines[start], mark)
    above = next((row for i in range(start)[::-1] if (row := _trimmed(lines[i].lstrip("# "), mark))), [])
    numbers = [str(i) for i in range(width)]
    if len(above) == width and header is not False:
        return Header(start, mark, above) if len(set(above)) == width else Header(start, mark, numbers, False)
    if header is None and cells in (numbers, ["", *numbers[:-1]]) and len(rows) > 1:
        # So pandas names the columns of an array. It writes no float as 0 or 1, and no index's name.
        whole = [cell.lstrip("-").isdigit() for row in rows[1:] for cell in row]
        header = not cells[0] or not any(whole) or (width > 2 and not all(whole))
        if not header and width > 1:
            raise ValueError(
                f"{path}, line {start + 1}, may be a step or the header that pandas writes; "
                "say which with header=false or header=true"
            )
    return Header(start + 1, mark, cells) if header else Header(start, mark, numbers, False)


def _delimiter_of(rows: list[str]) -> str:
    """The mark that parts the most numbers. Beside semicolons, a comma is a decimal mark."""
    marks = [
        mark for mark in (";", "|", "\t", ",") if 2 * sum(mark in row for row in rows[-5:]) > len(rows[-5:])
    ]
    if marks and marks[0] in ";|":
        return marks[0]
    return max(
        [*marks, " "],
        key=lambda m: sum(bool(_VALUE.fullmatch(c)) for row in rows for c in _trimmed(row, m)[:100]),
    )


def _trimmed(line: str, delimiter: str) -> list[str]:
    cells = split(line, delimiter) if line.strip() else []
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_columns(
    lines: list[str], delimiter: str | None, header: bool | None, wanted: Selection, path: Path
) -> tuple[Header, Selection]:
    """The header, and `wanted` with names in place of the columns' numbers."""
    given = {option: names.split_names(getattr(wanted, option)) for option in _OPTIONS}
    by_number = [option for option in _OPTIONS if names.are_numbers(given[option])]
    numbers = [n for option in ("observations", "actions") if option in by_number for n in given[option]]
    named = given["observations"] + given["actions"]
    found = None if header is False else find_header(lines, delimiter, named, path)
    if found is None or numbers:
        rows = find_rows(lines, delimiter, header, path)
        if found is None or rows.named or not _are_names(numbers, found.cells):
            found = rows
    cells = found.cells
    for option in by_number:
        if not (found.named and set(given[option]) <= set(cells)):
            chosen: Any = [cells[i] for i in names.indices(given[option], len(cells), option, path)]
            wanted = replace(wanted, **{option: chosen})
    if numbers and wanted.observations is None and not names.usual_names(cells, OBSERVATIONS):
        used = {name for o in _OPTIONS for name in names.select(cells, getattr(wanted, o), "", path)}
        used |= {*names.usual_names(cells, f"{names.EPISODE}|{names.REWARD}|{names.END_FLAGS}|{names.STEP}|")}
        wanted = replace(wanted, observations=[name for name in cells if name not in used] or None)
    if not found.named and wanted.actions is None:
        raise names.unnamed_actions(path, len(cells))
    return found, wanted


def _are_names(wanted: list[str], cells: list[str]) -> bool:
    """Whether the numbers that the user gave head columns, as wavelengths do, and cannot be their places."""
    if not set(wanted) <= set(cells):
        return False
    counted = [int(cell) for cell in cells if cell.isdigit()]
    worded = any(cell and not _VALUE.fullmatch(cell) for cell in cells)
    in_turn = len(counted) > 1 and counted == list(range(counted[0], counted[0] + len(counted)))
    return max(map(int, wanted)) >= len(cells) or (
        worded and in_turn and all(not c or c.isdigit() or not NUMBER.fullmatch(c) for c in cells)
    )
