"""A layout in pixels: its walls and markers, and how a body moves among them."""

import hashlib
import math
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from pidm_envs.arguments import check_integer
from pidm_envs.navigation.layout import WALL, Layout, parse_layout
from pidm_envs.navigation.tasks import TASKS

BODY = 20  # the side of the agent and of a goal, in pixels
HALF = BODY // 2
SPEED = 20.0  # pixels a step at full stick
DEAD_ZONE = 0.1
BOUNCE_ROUNDS = 100
# Where a room has no outer wall, a bounce can leave the agent this far outside it.
MARGIN = HALF + BODY + 2
MIN_SIZE, MAX_SIZE = 100, 2000
# A batch's last few bounces are cheaper one at a time than as arrays.
_FEW = 16


class Arena:
    """The fixed geometry of one layout at one size. Get one from `load_arena`, which shares them.

    Collisions depend only on the rounded position, so they are tabulated for every pixel: `_push` holds
    how far one round of a bounce moves the agent along each axis, and both are zero where it is free.
    """

    def __init__(self, layout: Layout, size: int) -> None:
        self.layout = layout
        self.size = size
        self.name = _task_name(layout, size)
        self.walls = _wall_rectangles(layout, size)

        self._stride = size + 2 * MARGIN + 1
        self._origin = MARGIN * self._stride + MARGIN
        push = _push_tables(self.walls, self._stride)
        # Python indexes bytes several times faster than arrays; the array is a view of the same bytes.
        self._push_bytes = push.tobytes()
        self._push = np.frombuffer(self._push_bytes, np.uint8).reshape(2, -1)
        self._area = self._stride**2
        self._blocked = (push[0] | push[1]).astype(bool).ravel()

        markers = np.array([self._marker_centre(*cell) for cell in layout.markers], dtype=np.float64)
        markers.flags.writeable = False
        self.start, self.goals = markers[0], markers[1:]
        if self.name not in TASKS:
            self._check_reachable()

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles carry the layout alone, and share the tables again on arrival."""
        return _shared_arena, (self.layout, self.size)

    def touches_wall(self, x: float, y: float) -> bool:
        """Whether a body centred at (x, y), within `MARGIN` of the room, overlaps a wall."""
        return bool(self._blocked[round(x) * self._stride + round(y) + self._origin])

    def move(self, x: float, y: float, stick_x: float, stick_y: float) -> tuple[float, float]:
        """Where one step takes the agent. The stick already includes the noise."""
        last = self.size - 1.0
        new_x = round((x + SPEED * stick_x) * 1000) / 1000
        new_y = round((y + SPEED * stick_y) * 1000) / 1000
        new_x = 0.0 if new_x < 0.0 else last if new_x > last else new_x
        new_y = 0.0 if new_y < 0.0 else last if new_y > last else new_y
        return self._bounce(new_x, new_y, x, y, BOUNCE_ROUNDS)

    def move_batch(self, positions: np.ndarray, sticks: np.ndarray) -> np.ndarray:
        """`move` for (2, n) positions and sticks, equal to it bit for bit."""
        moved = np.multiply(sticks, SPEED, order="C")
        moved += positions
        moved *= 1000
        np.rint(moved, out=moved)
        moved /= 1000
        moved.clip(0.0, self.size - 1.0, out=moved)
        pixels = self._pixels(moved)
        stuck = self._blocked.take(pixels).nonzero()[0]
        pixels = pixels.take(stuck)
        rounds, earlier = BOUNCE_ROUNDS, None
        while len(stuck) > _FEW and rounds > 1:
            here, old = moved.take(stuck, axis=1), positions.take(stuck, axis=1)
            pushed = here + np.sign(old - here) * self._push.take(pixels, axis=1)
            if earlier is not None:  # most endless bounces go to and fro between two places
                same = pushed == earlier
                np.copyto(pushed, old, where=same[0] & same[1])
            moved[0][stuck], moved[1][stuck] = pushed[0], pushed[1]
            pixels = self._pixels(pushed)
            still = self._blocked.take(pixels).nonzero()[0]
            stuck, pixels, earlier = stuck.take(still), pixels.take(still), here.take(still, axis=1)
            rounds -= 1
        for i in stuck.tolist():
            moved[0, i], moved[1, i] = self._bounce(
                moved.item(0, i), moved.item(1, i), positions.item(0, i), positions.item(1, i), rounds
            )
        return moved

    @cached_property
    def reachable(self) -> np.ndarray:
        """(size, size) mask, indexed [x, y], of the free positions that are connected to the start."""
        from scipy import ndimage

        room = slice(MARGIN, MARGIN + self.size)
        regions, _ = ndimage.label(~self._blocked.reshape(self._stride, self._stride)[room, room])
        return regions == regions[tuple(self.start.astype(int))]

    def random_places(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """(count, 2) positions drawn uniformly from the reachable ones."""
        pixels = self._reachable_pixels[rng.integers(len(self._reachable_pixels), size=count)]
        return np.stack(np.divmod(pixels, self.size), axis=1).astype(np.float64)

    @cached_property
    def _reachable_pixels(self) -> np.ndarray:
        return np.flatnonzero(self.reachable).astype(np.int32)

    def _pixels(self, positions: np.ndarray) -> np.ndarray:
        rounded = np.rint(positions)
        return (rounded[0] * self._stride + rounded[1] + self._origin).astype(np.intp)

    def _bounce(self, x: float, y: float, old_x: float, old_y: float, rounds: int) -> tuple[float, float]:
        visited: tuple[tuple[float, float], ...] = ()
        while len(visited) < rounds:
            pixel = round(x) * self._stride + round(y) + self._origin
            push_x, push_y = self._push_bytes[pixel], self._push_bytes[pixel + self._area]
            if not (push_x or push_y):
                return x, y
            if (x, y) in visited:  # it would go round in circles until the last round
                break
            visited += ((x, y),)
            if x != old_x:
                x += push_x if x < old_x else -push_x
            if y != old_y:
                y += push_y if y < old_y else -push_y
        return old_x, old_y

    def _marker_centre(self, column: int, row: int) -> tuple[int, int]:
        """The top left corner of the cell or, if a body there would overlap a wall, its middle."""
        columns, rows = len(self.layout.rows[0]), len(self.layout.rows)
        for inset in (0, 0.5):
            x = min(math.ceil((column + inset) * self.size / columns), self.size - 1)
            y = min(math.ceil((row + inset) * self.size / rows), self.size - 1)
            if not self.touches_wall(x, y):
                break
        return x, y

    def _check_reachable(self) -> None:
        rows, places = self.layout.rows, self.layout.marker_places
        scale = (
            f"the agent is {BODY} pixels across and, at size={self.size}, "
            f"a cell is {self.size / len(rows[0]):.1f} × {self.size / len(rows):.1f}"
        )
        if self.touches_wall(*self.start.tolist()):
            raise ValueError(
                f"layout has no room for the agent at the start ({places[0]}): {scale}; "
                "move the start away from the walls or pass a larger size"
            )
        for (x, y), (column, row), place in zip(
            self.goals.astype(int).tolist(), self.layout.markers[1:], places[1:], strict=True
        ):
            if not self.reachable[max(x - BODY + 1, 0) : x + BODY, max(y - BODY + 1, 0) : y + BODY].any():
                raise ValueError(
                    f"layout has an unreachable goal '{rows[row][column]}' at {place}: {scale}; "
                    "open or widen a way to it, or pass a larger size"
                )


def load_arena(layout: str, size: int) -> Arena:
    """The arena for a layout's text. Equal layouts share one, so further environments cost little."""
    size = check_integer("size", size, MIN_SIZE, MAX_SIZE)
    return _shared_arena(parse_layout(layout), size)


@lru_cache(maxsize=16)
def _shared_arena(layout: Layout, size: int) -> Arena:
    return Arena(layout, size)


def _task_name(layout: Layout, size: int) -> str:
    for name, task in TASKS.items():
        if size == task.size and layout == parse_layout(task.layout):
            return name
    return "layout-" + hashlib.sha256("\n".join([str(size), *layout.rows]).encode()).hexdigest()[:8]


def _runs(cells: np.ndarray) -> Iterator[tuple[int, int]]:
    """(first, length) of each maximal run of true cells."""
    edges = np.flatnonzero(np.diff(cells, prepend=False, append=False)).tolist()
    for first, end in zip(edges[::2], edges[1::2], strict=True):
        yield first, end - first


def _wall_rectangles(layout: Layout, size: int) -> np.ndarray:
    """(walls, 4) overlapping rectangles, each (left, top, width, height) in pixels.

    The one-cell runs at the right and bottom edges lie inside other walls, but they change some bounces.
    """
    wall = np.array([[cell == WALL for cell in row] for row in layout.rows])
    rows, columns = wall.shape
    runs = set()
    for row in range(rows):
        for column, length in _runs(wall[row]):
            alone = wall[max(row - 1, 0) : row + 2, column].sum() == 1
            if length > 1 or alone or column + length == columns:
                runs.add((column, row, length, 1))
    for column in range(columns):
        for row, length in _runs(wall[:, column]):
            if length > 1 or row + length == rows:
                runs.add((column, row, 1, length))
    cells = np.array(sorted(runs)).reshape(-1, 4)
    return np.rint(cells / [columns, rows, columns, rows] * size).astype(int)


def _push_tables(walls: np.ndarray, side: int) -> np.ndarray:
    """(2, side, side): the largest horizontal and vertical hit plus one, at [x + MARGIN, y + MARGIN]."""
    push = np.zeros((2, side, side), dtype=np.uint8)
    for left, top, width, height in walls.tolist():
        if width == 0 or height == 0:
            continue
        xs, across = _overlaps(left + MARGIN, width)
        ys, down = _overlaps(top + MARGIN, height)
        vertical = across[:, None] > down
        push[0, xs, ys] = np.maximum(push[0, xs, ys], (across[:, None] + 1) * ~vertical)
        push[1, xs, ys] = np.maximum(push[1, xs, ys], (down + 1) * vertical)
    return push


def _overlaps(first: int, length: int) -> tuple[slice, np.ndarray]:
    """Along one axis: the centres at which a body overlaps a wall, and by how many pixels at each."""
    span = slice(first - HALF + 1, first + length + HALF)
    centres = np.arange(span.start, span.stop)
    overlap = np.minimum(centres + HALF, first + length) - np.maximum(centres - HALF, first)
    return span, overlap.astype(np.uint8)
