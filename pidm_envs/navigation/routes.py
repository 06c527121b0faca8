"""Shortest routes to a goal from everywhere in an arena, searched once and cached."""

from functools import lru_cache

import numpy as np

from pidm_envs.navigation.arena import BODY, Arena

TILES_ACROSS = 160
# A styled route pays this much extra to touch a wall, and less and less out to this many pixels from it.
WALL_COST, WALL_RANGE = 2.0, 40.0
# It also crosses random hills, this many pixels apart and with this standard deviation of log cost.
HILL_SPACING, HILL_HEIGHT = 70, 0.18
# A waypoint lies 2 ** WAYPOINT_DOUBLINGS tiles along the route.
WAYPOINT_DOUBLINGS = 3


class Tiles:
    """The room cut into small rectangles, in each of which the agent is everywhere free or everywhere not.

    The cuts include every edge of the reachable region, so even a passage one pixel wide is kept.
    """

    def __init__(self, arena: Arena) -> None:
        self._size = arena.size
        xs, self._column = _cut(arena.reachable)
        ys, self._row = _cut(arena.reachable.T)
        self._column *= len(ys)
        self.centres = np.stack(np.meshgrid(xs, ys, indexing="ij"), axis=-1).reshape(-1, 2)
        free = arena.reachable[np.ix_(xs.astype(int), ys.astype(int))]
        tile = np.arange(free.size).reshape(free.shape)
        square = free[:-1, :-1] & free[1:, :-1] & free[:-1, 1:] & free[1:, 1:]
        neighbours = [
            (tile[:-1], tile[1:], free[:-1] & free[1:]),
            (tile[:, :-1], tile[:, 1:], free[:, :-1] & free[:, 1:]),
            (tile[:-1, :-1], tile[1:, 1:], square),
            (tile[1:, :-1], tile[:-1, 1:], square),
        ]
        self.links = np.concatenate([[a[joined], b[joined]] for a, b, joined in neighbours], axis=1)
        self.lengths = np.hypot(*(self.centres[self.links[0]] - self.centres[self.links[1]]).T)

    def at(self, x: float, y: float) -> int:
        """The tile that holds a position, or the nearest to one outside the room."""
        column, row = round(x), round(y)
        if not (0 <= column < self._size and 0 <= row < self._size):
            column, row = (min(max(value, 0), self._size - 1) for value in (column, row))
        return self._column.item(column) + self._row.item(row)

    def at_each(self, positions: np.ndarray) -> np.ndarray:
        """`at` for (2, n) positions."""
        columns, rows = np.rint(positions).astype(int).clip(0, self._size - 1)
        return self._column[columns] + self._row[rows]


class Routes:
    """The cheapest way to one goal from every tile, by Dijkstra's search outwards from the goal.

    Without a `style` the cost is the distance in pixels. Style 0 also keeps clear of walls, and each higher
    style adds its own fixed random hills, which bend the route and can send it another way round a wall.
    """

    def __init__(self, arena: Arena, goal: tuple[int, int], style: int | None) -> None:
        from scipy.sparse.csgraph import dijkstra

        self.tiles = _tiles(arena)
        end = self.tiles.at(*_nearest_reachable(arena, *goal))
        costs, onward = dijkstra(_graph(arena, style), indices=end, return_predecessors=True)
        self.costs = costs.astype(np.float32)  # infinite where there is no route
        onward = np.where(onward < 0, end, onward)
        for _ in range(WAYPOINT_DOUBLINGS):
            onward = onward[onward]
        self._waypoints = onward

    def cost(self, x: float, y: float) -> float:
        """The cost still to go from a position."""
        return self.costs.item(self.tiles.at(x, y))

    def waypoint(self, x: float, y: float) -> list[float]:
        """The (x, y) of a place a few steps along the route from a position."""
        return self.tiles.centres[self._waypoints.item(self.tiles.at(x, y))].tolist()


@lru_cache(maxsize=256)
def routes_to(arena: Arena, goal: tuple[int, int], style: int | None) -> Routes:
    """The `Routes` to a goal, shared by every demonstrator in the process."""
    return Routes(arena, goal, style)


@lru_cache(maxsize=8)
def _tiles(arena: Arena) -> Tiles:
    return Tiles(arena)


@lru_cache(maxsize=16)
def _graph(arena: Arena, style: int | None) -> object:
    """The sparse matrix of costs between neighbouring tiles."""
    from scipy import ndimage, sparse

    tiles = _tiles(arena)
    price = np.ones(len(tiles.centres))
    if style is not None:
        price += WALL_COST * (1 - _clearance(arena) / WALL_RANGE).clip(0) ** 2
    if style:
        knots = arena.size // HILL_SPACING + 2
        hills = np.random.default_rng(style).normal(0, HILL_HEIGHT, (knots, knots))
        price *= np.exp(ndimage.map_coordinates(hills, tiles.centres.T / HILL_SPACING, order=1))
    costs = tiles.lengths * price[tiles.links].mean(axis=0)
    one_way = sparse.csr_matrix((costs, tuple(tiles.links)), shape=(len(price), len(price)))
    return one_way + one_way.T


@lru_cache(maxsize=8)
def _clearance(arena: Arena) -> np.ndarray:
    """For each tile, how many pixels the agent can move before it meets a wall."""
    from scipy import ndimage

    x, y = _tiles(arena).centres.astype(int).T
    return ndimage.distance_transform_edt(np.pad(arena.reachable, 1))[x + 1, y + 1]


def _cut(reachable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the first axis into strips: the centre of each strip, and the strip of each pixel."""
    size = len(reachable)
    changes = np.flatnonzero((reachable[1:] != reachable[:-1]).any(axis=1)) + 1
    cuts = np.union1d(changes, np.arange(0, size, max(size // TILES_ACROSS, 2)))
    centres = (cuts + np.append(cuts[1:], size) - 1) / 2
    return centres, np.searchsorted(cuts, np.arange(size), side="right") - 1


def _nearest_reachable(arena: Arena, x: int, y: int) -> tuple[int, int]:
    """The goal's own position or, if the agent does not fit there, the nearest from which it touches."""
    corner = np.maximum([x - BODY + 1, y - BODY + 1], 0)
    places = np.argwhere(arena.reachable[corner[0] : x + BODY, corner[1] : y + BODY]) + corner
    if len(places) == 0:
        raise ValueError(
            f"the goal at ({x}, {y}) cannot be reached in {arena.name}; "
            "give a demonstrator observations from the environment that made it"
        )
    return tuple(places[np.abs(places - [x, y]).max(axis=1).argmin()].tolist())
