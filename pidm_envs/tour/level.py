"""Where everything stands, in metres with z up, and the flat panels that the level is built from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

Point = tuple[float, float, float]


@dataclass(frozen=True)
class Block:
    """An upright box: a room, seen from inside, or a solid thing."""

    x: tuple[float, float]
    y: tuple[float, float]
    z: tuple[float, float]
    hue: float

    @property
    def sides(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The ends of each side on the map, clockwise."""
        (west, east), (south, north) = self.x, self.y
        return list(
            pairwise(np.array([(west, south), (west, north), (east, north), (east, south), (west, south)]))
        )

    def contains(self, point: np.ndarray) -> bool:
        """Whether the (x, y) `point` is inside."""
        return bool(self.x[0] < point[0] < self.x[1] and self.y[0] < point[1] < self.y[1])


UPSTAIRS = 3.0
ROOMS = {
    "alcove": Block((-8, 0), (-3, 3), (0, 4), 0.08),
    "hall": Block((0, 26), (-7, 7), (0, 6), 0.56),
    "porch": Block((21, 25), (7, 9), (0, 4), 0.13),
    "cavern": Block((13, 29), (9, 25), (-4, 9), 0.75),
    "landing": Block((4.5, 13), (17, 21), (UPSTAIRS, 7), 0.45),
    "corridor": Block((4.5, 9.5), (21, 36), (UPSTAIRS, 7), 0.02),
    "store": Block((2, 16), (36, 44), (UPSTAIRS, 7), 0.25),
    "passage": Block((16, 28), (38.5, 41.5), (UPSTAIRS, 7), 0.63),
    "shrine": Block((28, 36), (35, 45), (UPSTAIRS, 8), 0.95),
}
PILLAR = Block((13, 14.6), (0.2, 1.8), (0, 6), 0.12)
BOX = Block((6.3, 7.7), (28.3, 29.7), (UPSTAIRS, UPSTAIRS + 1.3), 0.09)
# The ramp is a quarter circle through the cavern, from the porch up to the landing. It has no rails.
RAMP_CENTRE, RAMP_RADIUS, RAMP_WIDTH, RAMP_PIECES = (13.0, 9.0), 10.0, 3.0, 8
START = (-5.0, 0.0)
PICKUPS: tuple[Point, ...] = ((5.0, 3.0, 0.0), (11.0, 41.0, UPSTAIRS))
GONG: Point = (35.0, 42.0, UPSTAIRS)


@dataclass(frozen=True)
class Panel:
    """Four corners, anticlockwise from the lower left as seen from the front. It is invisible from behind."""

    corners: np.ndarray
    kind: str  # "wall", "floor" or "ramp"
    hue: float


def panels() -> Iterator[Panel]:
    """Every static surface of the level."""
    for room in ROOMS.values():
        yield Panel(_horizontal(room, room.z[0]), "floor", room.hue)
        for start, end in room.sides:
            yield from (Panel(corners, "wall", room.hue) for corners in _wall(room, start, end))
    for solid in (PILLAR, BOX):
        yield from (Panel(corners, "wall", solid.hue) for corners in faces(solid))
    for low, high in pairwise(np.linspace(0, 1, RAMP_PIECES + 1)):
        half = RAMP_WIDTH / 2
        corners = [on_ramp(low, -half), on_ramp(low, half), on_ramp(high, half), on_ramp(high, -half)]
        yield Panel(np.array(corners), "ramp", 0.12)


def on_ramp(share: float, outwards: float = 0.0) -> Point:
    """The point that is this `share` of the way up the ramp, and `outwards` of its middle."""
    angle, radius = share * math.pi / 2, RAMP_RADIUS + outwards
    x, y = RAMP_CENTRE
    return x + radius * math.cos(angle), y + radius * math.sin(angle), share * UPSTAIRS


def faces(solid: Block) -> list[np.ndarray]:
    """The corners of its sides and its top, facing outwards."""
    return [*(_upright(end, start, *solid.z) for start, end in solid.sides), _horizontal(solid, solid.z[1])]


def _wall(room: Block, start: np.ndarray, end: np.ndarray) -> Iterator[np.ndarray]:
    """One side of `room`, left open wherever another room adjoins it."""
    axis = int(start[0] == end[0])
    along = np.sign(end - start)
    outwards, (low, high) = np.array([-along[1], along[0]]), sorted((start[axis], end[axis]))

    def beyond(point: np.ndarray) -> Block | None:
        return next((other for other in ROOMS.values() if other.contains(point + 0.01 * outwards)), None)

    def at(cut: float) -> np.ndarray:
        return start + along * abs(cut - start[axis])

    edges = {edge for other in ROOMS.values() for edge in (other.x, other.y)[axis] if low < edge < high}
    cuts = [at(edge) for edge in sorted(edges, key=lambda edge: abs(edge - start[axis]))]
    doors = [cut for cut in cuts if beyond(cut - 0.01 * along) != beyond(cut + 0.01 * along)]
    for left, right in pairwise([start, *doors, end]):
        other = beyond((left + right) / 2)
        spans = [room.z] if other is None else [(room.z[0], other.z[0]), (other.z[1], room.z[1])]
        yield from (_upright(left, right, bottom, top) for bottom, top in spans if bottom < top)


def _upright(left: np.ndarray, right: np.ndarray, bottom: float, top: float) -> np.ndarray:
    return np.array([(*left, bottom), (*right, bottom), (*right, top), (*left, top)])


def _horizontal(block: Block, height: float) -> np.ndarray:
    (west, east), (south, north) = block.x, block.y
    return np.array(
        [(west, south, height), (east, south, height), (east, north, height), (west, north, height)]
    )
