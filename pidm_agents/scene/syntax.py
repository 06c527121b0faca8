"""The text of ``points=`` and ``angles=``, read into columns and written back in one plain form."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

from gymnasium import spaces

from pidm_agents.base.messages import counted, unknown
from pidm_agents.data.formats.names import matching
from pidm_agents.data.spaces import categories, row_width

WIDTHS = {"angle": 1, "rotvec": 3, "wxyz": 4, "xyzw": 4}  # of each kind of orientation
MAX_POINTS = 16
Columns = tuple[int, ...]


@dataclass(frozen=True)
class Angle:
    """An orientation: a column that wraps at its `period`, a rotation vector or a quaternion."""

    columns: Columns
    kind: str = "angle"
    period: float = math.tau

    def __str__(self) -> str:
        return self.text()

    def text(self, names: Sequence[str] = ()) -> str:
        """As ``angles=`` takes it, by number or with a name for each of the observation's columns."""
        period = "" if self.period == math.tau else f" period={self.period}".removesuffix(".0")
        return f"{self.kind}={_text(self.columns, names)}{period}"


@dataclass(frozen=True)
class Point:
    """Two or three columns that hold a position."""

    columns: Columns
    angle: Angle | None = None

    @property
    def used(self) -> set[int]:
        """Its columns, and its orientation's."""
        return {*self.columns, *(self.angle.columns if self.angle else ())}

    def __str__(self) -> str:
        return self.text()

    def text(self, names: Sequence[str] = ()) -> str:
        """As ``points=`` takes it, by number or with a name for each of the observation's columns."""
        return _text(self.columns, names) + (f" {self.angle.text(names)}" if self.angle else "")


class Layout:
    """Reads points and angles for the rows of `space`. `names` are a log's, one for each column."""

    def __init__(self, space: spaces.Space, names: Sequence[str] = ()) -> None:
        self.width, self.ids = row_width(space), categories(space)[1] > 0
        self.parts = dict(_parts(space, "", 0))
        keys = {name: columns for name, columns in self.parts.items() if name}
        if len(names) != self.width:
            names = [f"{key}[{i}]" for key, columns in keys.items() for i in range(len(columns))]
        self.labels, self.names = tuple(names), dict[str, Columns]()  # of each column, and of any several
        for column, name in enumerate(names):
            for each in {name, re.sub(r"\[\d+\]$", "", name)} - {""}:
                self.names[each] = (*self.names.get(each, ()), column)
        self.names |= keys

    def named(self, item: Point | Angle) -> str:
        """The text of `item` with the columns' names, where they can be typed and lead back to it."""
        text = item.text(self.labels)
        with suppress(ValueError):
            if ";" not in text and (self.points if isinstance(item, Point) else self.angles)([text]) == (
                item,
            ):
                return text
        return str(item)

    def name_of(self, point: Point) -> str:
        """What to call a thing: the part that holds it, or its position's columns."""
        whole = (name for name, columns in self.names.items() if {*columns} == point.used)
        return next(whole, None) or self.named(Point(point.columns))

    def points(self, given: Sequence[Any]) -> tuple[Point, ...]:
        """The points that `given` stands for. The first is the hand."""
        points = tuple(self._point(item) for item in given)
        if len(points) > MAX_POINTS:
            raise ValueError(f"there are {len(points)} points, and the limit is {MAX_POINTS}")
        for (one, first), (other, second) in combinations(zip(given, points, strict=True), 2):
            if shared := sorted(first.used & second.used):
                raise ValueError(f"the points {one!r} and {other!r} overlap in column {shared[0]}")
            if len(first.columns) != len(second.columns):
                raise ValueError(
                    f"the points {one!r} and {other!r} differ in width: {len(first.columns)} and "
                    f"{len(second.columns)} columns. Give all in the plane, or all in space"
                )
        return points

    def angles(self, given: Sequence[Any] | Mapping[Any, float]) -> tuple[Angle, ...]:
        """The angles that `given` stands for. A mapping is from columns to their periods."""
        if isinstance(given, Mapping):
            given = [f"{column} period={period}" for column, period in given.items()]
        angles = []
        for item in given:
            where, options = _split(item)
            what = f"the angle {item!r}"
            if where != "" and options.keys() & WIDTHS.keys():
                raise ValueError(f"{what} names its columns twice; write '4', '4 period=360' or 'wxyz=3:7'")
            each = [{"angle": (column,)} for column in self.columns(where, what)] if where != "" else [{}]
            angles += [(item, self._angle(options | column, what)) for column in each]
        for (one, first), (other, second) in combinations(angles, 2):
            if shared := sorted({*first.columns} & {*second.columns}):
                raise ValueError(f"the angles {one!r} and {other!r} overlap in column {shared[0]}")
        return tuple(angle for _, angle in angles)

    def _point(self, item: Any) -> Point:
        (where, options), what = _split(item), f"the point {item!r}"
        point = Point(self.columns(where, what), self._angle(options, what) if options else None)
        if len(point.columns) not in (2, 3):
            raise ValueError(
                f"{what} has {counted(len(point.columns), 'column')}, and a point has 2 or 3; commas join "
                "the columns of one point, and several are a list or stand between semicolons: '0:3; 4,5,6'"
            )
        if len(point.used) < len(point.columns) + len(point.angle.columns if point.angle else ()):
            raise ValueError(f"{what} uses a column twice")
        if point.angle and len(point.columns) == 2 and point.angle.kind != "angle":
            raise ValueError(f"{what} lies in a plane, so its orientation is one column: angle=")
        return point

    def _angle(self, options: Mapping[str, Any], what: str) -> Angle:
        for key in options.keys() - {*WIDTHS, "period"}:
            raise ValueError(f"{what}: " + unknown("option", key, [*WIDTHS, "period"]))
        kinds = [key for key in options if key in WIDTHS]
        if len(kinds) != 1 or ("period" in options and kinds != ["angle"]):
            raise ValueError(f"{what} needs one of {'=, '.join(WIDTHS)}=, and only an angle has a period")
        columns, text = self.columns(options[kinds[0]], what), options.get("period", str(math.tau))
        if len(columns) != WIDTHS[kinds[0]]:
            raise ValueError(
                f"{what} has {counted(len(columns), 'column')} for {kinds[0]}, which takes {WIDTHS[kinds[0]]}"
            )
        if len(set(columns)) < len(columns):
            raise ValueError(f"{what} uses a column twice")
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text) or not 1e-12 < float(text) < 1e12:
            raise ValueError(f"{what} has the period {text!r}; give a number above 0, such as 360")
        return Angle(columns, kinds[0], float(text))

    def columns(self, where: Any, what: str) -> Columns:
        """The columns that numbers, ranges and names stand for. Errors call them `what`."""
        listed = isinstance(where, tuple | list)
        items = where if listed else [where] if where in self.names else str(where).split(",")
        columns = tuple(column for item in items for column in self._item(str(item).strip(), what))
        for column in (column for column in columns if self.ids[column]):
            raise ValueError(f"{what} has column {column}, which holds ids and not measurements")
        return columns

    def _item(self, item: str, what: str) -> Columns:
        if item in self.names and not item.isdecimal():
            return self.names[item]
        keyed = re.fullmatch(r"(.+)\[(.*)\]", item)
        name, index = keyed.groups() if keyed else ("", item)
        span = re.fullmatch(r"\s*(-?\d{1,9})?\s*(?:(:)\s*(-?\d{1,9})?\s*)?", index)
        if not span and item and (found := matching(self.labels, item)):  # as the readers match names
            return tuple(column for label in found for column in self.names[label])
        if not span or not any(span.groups()) or (name and name not in self.names):
            whole = {re.sub(r"\[\d+\]$", "", each) for each in self.names}
            known = unknown("name", name or item, whole) if whole else f"{item!r} is not a column"
            if name in self.names:
                known = f"{index!r} is not an index or a range"
            raise ValueError(f"{what}: {known}; columns can also be given by number, as in '0:3'")
        within = self.names[name] if name else tuple(range(self.width))
        start, stop = (int(span[1] or 0), int(span[3] or len(within)))
        if not (-len(within) <= start < len(within) and -len(within) <= stop <= len(within)):
            part = repr(name) if name else "the observation"
            raise ValueError(f"{what} lies outside {part}, whose columns are 0 to {len(within) - 1}")
        if span[2] and not within[start:stop]:
            raise ValueError(f"{what} has the empty range {item!r}; a range stops before its second number")
        return within[start:stop] if span[2] else (within[start],)


def reconciled(points: tuple[Point, ...], angles: tuple[Angle, ...]) -> tuple[Point, ...]:
    """`points`, where an orientation in radians takes any other period that `angles` give its column."""
    same = {Angle(angle.columns): angle for angle in angles if angle.kind == "angle"}
    return tuple(replace(p, angle=same.get(p.angle, p.angle)) if p.angle else p for p in points)


def check_apart(points: tuple[Point, ...], angles: tuple[Angle, ...]) -> None:
    """Refuse an angle that shares a column with a point, unless it is that point's orientation."""
    for point, angle in product(points, angles):
        if angle != point.angle and (shared := sorted(point.used.intersection(angle.columns))):
            raise ValueError(f"the point '{point}' and the angle '{angle}' overlap in column {shared[0]}")


def _split(item: Any) -> tuple[Any, dict[str, str]]:
    """``"2:4 angle=4"`` as its columns and its options."""
    if not isinstance(item, str):
        return item, {}
    where, *options = re.split(r"(?:^|\s+)(\w+)\s*=\s*", item.strip())
    if len(set(options[::2])) < len(options[::2]):
        raise ValueError(f"{item!r} gives an option twice; put a semicolon between two points or angles")
    return where, dict(zip(options[::2], options[1::2], strict=True))


def _text(columns: Columns, names: Sequence[str] = ()) -> str:
    if names:
        own, key = [names[column] for column in columns], re.sub(r"\[\d+\]$", "", names[columns[0]])
        places = [i for i, name in enumerate(names) if name.startswith(f"{key}[")]
        if not {*columns} <= {*places}:
            return ",".join(own)
        index = _text(tuple(map(places.index, columns)))
        return key if list(columns) == places else ",".join(own) if "," in index else f"{key}[{index}]"
    in_a_row = len(columns) > 1 and columns == tuple(range(columns[0], columns[-1] + 1))
    return f"{columns[0]}:{columns[-1] + 1}" if in_a_row else ",".join(map(str, columns))


def _parts(space: spaces.Space, name: str, start: int) -> Iterator[tuple[str, Columns]]:
    """The columns of each part of `space`, by its keys joined with dots."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield name, tuple(range(start, start + row_width(space)))
        return
    for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
        yield from _parts(child, f"{name}.{key}" if name else str(key), start)
        start += row_width(child)
