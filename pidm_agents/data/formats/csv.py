"""Reading CSV and TSV files, as programs and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats.header import NUMBER, TITLE_LINES, Header, find_columns, find_rows, split
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import Selection
from pidm_agents.data.formats.sheet import Columns, Sheet, assign_columns, to_demonstrations

_SAMPLE = 2_000_000  # characters that decide the header, the delimiter and the decimal mark
_CHUNK = 2_000_000  # cells parsed at a time
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand or one
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average)\b", re.IGNORECASE)
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0", "": "nan"}


@dataclass
class Dialect:
    """The options that say how a text table is written. What is `None` is found from its first lines."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    header: bool | None = None

    def __post_init__(self) -> None:
        self.delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(self.delimiter), self.delimiter)
        if self.delimiter is not None and (not isinstance(self.delimiter, str) or len(self.delimiter) != 1):
            raise ValueError(f"delimiter is one character, tab or space, not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal is . or , and not {self.decimal!r}")
        if self.header not in (None, True, False):
            raise ValueError(f"header is true or false, not {self.header!r}")


def read_csv(path: Path, budget: Budget, **options: Any) -> Demonstrations:
    """Read one row a step, as float64. `options` are those of `Dialect` and `Selection`."""
    dialect = Dialect(**{f.name: options.pop(f.name) for f in fields(Dialect) if f.name in options})
    with _opened(path, dialect.encoding, budget) as (file, lines):
        found, wanted = find_columns(lines, dialect.delimiter, dialect.header, Selection(**options), path)
        columns = assign_columns(found.cells, path, wanted)
        decimal = dialect.decimal or _decimal_mark(lines, found, columns, path)
        sheet = _parse(file, found, columns, decimal, path, budget)
    demos = to_demonstrations(sheet, columns, budget)
    return demos if found.named else replace(demos, observation_names=(), action_names=())


def read_table(path: Path, budget: Budget, dialect: Dialect) -> tuple[Header, np.ndarray, np.ndarray]:
    """A file of numbers alone: its header, its rows, and the line of each."""
    with _opened(path, dialect.encoding, budget) as (file, lines):
        found = find_rows(lines, dialect.delimiter, dialect.header, path)
        columns = Columns(found.cells, [], [], [], [], [], Selection())
        decimal = dialect.decimal or _decimal_mark(lines, found, columns, path)
        sheet = _parse(file, found, columns, decimal, path, budget)
    if not len(sheet.row_numbers):
        raise ValueError(f"{path} has a header but no rows; record or copy it again")
    table = sheet.block(found.cells, slice(None))
    for row, column in np.argwhere(~np.isfinite(table))[:1]:
        raise ValueError(
            f"{path}, {sheet.at(row)}: a blank, NaN or infinity in column {found.cells[column]!r}; correct it"
        )
    return found, table, sheet.row_numbers


@contextmanager
def _opened(path: Path, encoding: str, budget: Budget) -> Iterator[tuple[TextIO, list[str]]]:
    """The file and its first lines."""
    budget.check(path.stat().st_size, path)
    try:
        file = path.open(encoding=str(encoding))
    except LookupError as error:
        raise ValueError(f"there is no encoding {encoding!r}; try utf-8, utf-16 or cp1252") from error
    try:
        with file:
            sample = file.read(_SAMPLE) + file.readline(_SAMPLE)
            if "\0" in sample[:4]:
                raise UnicodeError
            line = 1
            for text in chain([sample], iter(partial(file.read, _SAMPLE), "")):
                line += text.partition("\0")[0].count("\n")
                if "\0" in text:  # pandas would take it for the end of a cell
                    raise ValueError(f"{path} is damaged: line {line} holds zero bytes; copy it again")
            yield file, list(islice(io.StringIO(sample), TITLE_LINES + 1000))
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text; save it as CSV UTF-8, "
            "or name its encoding, as in encoding=utf-16 or encoding=cp1252"
        ) from error
    except csv.Error as error:
        raise ValueError(f"{path} is not a CSV file: {error}") from error


def _decimal_mark(lines: list[str], header: Header, columns: Columns, path: Path) -> str:
    """The mark that the first rows use, unless it could as well be grouping thousands."""
    wanted = set(columns.numeric)
    numbers = [
        (number, cell)
        for number, line in enumerate(lines[header.line :], start=header.line + 1)
        if header.delimiter != "," or '"' in line
        for name, cell in zip(header.cells, split(line, header.delimiter), strict=False)
        if name in wanted and NUMBER.fullmatch(cell)
    ]
    mark = "," if any("," in cell for _, cell in numbers) else "."
    marked = [(number, cell) for number, cell in numbers if mark in cell]
    if marked and (mark == "," or header.delimiter == ";") and all(_GROUPED.fullmatch(c) for _, c in marked):
        number, cell = marked[0]
        raise ValueError(
            f"{path}, line {number}: {cell!r} may have decimals or grouped thousands; "
            f"pass decimal={mark} for decimals, or save it without thousands separators"
        )
    return mark


def _parse(file: TextIO, header: Header, columns: Columns, decimal: str, path: Path, budget: Budget) -> Sheet:
    width = len(header.cells)
    position = {name: i for i, name in enumerate(header.cells)}
    parts: dict[str, list[np.ndarray]] = {
        name: [np.empty(0)] for name in [*columns.numeric, *columns.optional, *columns.ids]
    }
    row_numbers = [np.empty(0, int)]
    ends_blank = False
    file.seek(0)
    deque(islice(file, header.line), maxlen=0)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.ParserWarning)  # of long rows, which are checked below
            for chunk in pd.read_csv(
                file,
                sep=r"\s+" if header.delimiter == " " else header.delimiter,
                decimal=decimal,
                names=range(width + 1),  # a spare column shows a row that is too long
                index_col=False,
                dtype={position[name]: object for name in columns.ids},
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                chunksize=max(_CHUNK // width, 200),
            ):
                budget.take_bytes(8 * len(chunk) * len(parts), path)
                chunk.index += header.line + 1
                rows = chunk.dropna(how="all")
                if (line := rows[width].first_valid_index()) is not None:
                    raise _too_long(path, line, width)
                for name in columns.numeric:
                    parts[name].append(_numbers(rows[position[name]], name, decimal, path))
                for name in columns.optional:
                    parts[name].append(_numbers(rows[position[name]], name, decimal, path, lenient=True))
                for name in set(columns.ids) - set(columns.numeric):
                    parts[name].append(rows[position[name]].str.strip().str.normalize("NFC").to_numpy(object))
                row_numbers.append(rows.index.to_numpy())
                if len(rows):
                    ends_blank = pd.isna(rows[width - 1].iloc[-1])
    except pd.errors.ParserError as error:
        if found := re.search(r"in line (\d+), saw", str(error)):
            raise _too_long(path, int(found[1]) + header.line, width) from error
        raise ValueError(f"{path} is cut off, or has a quotation mark that never closes") from error
    values = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    sheet = Sheet(path, values, np.concatenate(row_numbers), "line")
    if ends_blank:
        _check_ending(file, header, sheet)
    for name in set(columns.ids) - set(columns.numeric):
        _check_no_summary(sheet, sheet.values[name])
        _check_spelling(sheet, sheet.values[name])
    _check_no_sums(sheet, [*columns.observations, *columns.actions])
    return sheet


def _too_long(path: Path, line: object, width: int) -> ValueError:
    return ValueError(
        f"{path}, line {line}, has more than the header's {width} columns; "
        "correct the row, or separate columns with semicolons if numbers have decimal commas"
    )


def _numbers(column: pd.Series, name: str, decimal: str, path: Path, lenient: bool = False) -> np.ndarray:
    """A column as float64. A cell of text is an error or, if `lenient`, NaN."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, copy=True)
    numbers = np.full(len(column), np.nan)
    for i, (line, cell) in enumerate(column.items()):
        text = str(cell).strip().lower().replace("−", "-")
        other_mark = ("." if decimal == "," else ",") in text or "_" in text
        try:
            numbers[i] = float("?" if other_mark else _WORDS.get(text, text).replace(",", "."))
        except ValueError:
            if lenient:
                continue
            fix = "correct or remove the row, or name other columns"
            if other_mark:
                fix = f"use the decimal mark {decimal!r} throughout, with no thousands separators"
            raise ValueError(
                f"{path}, line {line}: {str(cell)[:40]!r} in column {name!r} is not a number; {fix}"
            ) from None
    return numbers


def _check_ending(file: TextIO, header: Header, sheet: Sheet) -> None:
    """A last line that stops short with no line break was cut, perhaps in the middle of a number."""
    file.seek(0)
    (last,) = deque(file, maxlen=1)
    cells = split(last, header.delimiter)
    if not last.endswith("\n") and any(cells) and any(header.cells[len(cells) :]):
        raise ValueError(f"{sheet.path} is cut off in {sheet.at(-1)}; copy it again, or remove that line")


def _check_no_summary(sheet: Sheet, ids: np.ndarray) -> None:
    """A spreadsheet's row of totals would pass for an episode of one step."""
    if len(ids) < 3 or not isinstance(ids[-1], str) or ids[-1] == ids[-2]:
        return
    unnumbered = ids[-2] == ids[-3] and re.search(r"\d", str(ids[-2])) and not re.search(r"\d", ids[-1])
    if unnumbered or _SUMMARY.match(ids[-1]):
        raise ValueError(f"{sheet.path}, {sheet.at(-1)}: {ids[-1][:40]!r} is not an episode; remove the row")


def _check_no_sums(sheet: Sheet, wanted: list[str]) -> None:
    """Without an episode column, only its numbers tell a row of totals from a step."""
    columns = [sheet.values[name] for name in wanted]
    varied = sum(len(np.unique(column[:100])) > 4 and abs(column[-1]) > 1e-6 for column in columns)
    if varied > 1 and all(math.isclose(c[-1], np.nansum(c[:-1]), abs_tol=1e-9) for c in columns):
        raise ValueError(f"{sheet.path}, {sheet.at(-1)}, holds the totals of the rows above; remove it")


def _check_spelling(sheet: Sheet, ids: np.ndarray) -> None:
    """An id typed in two ways would cut an episode in two, but ``a`` and ``A`` may be two episodes."""
    first: dict[str, str] = {}
    for label in pd.Series(ids).dropna().unique():
        key = re.sub(r"\s+|\.0*$|^0+(?=\d)", "", unicodedata.normalize("NFKC", label).casefold())
        if (other := first.setdefault(key, label)) != label:
            raise ValueError(
                f"{sheet.path}, {sheet.at((ids == label).argmax())}: episode {label!r} is nearly the earlier "
                f"{other!r}; spell them alike if they are one episode, or rename one"
            )
