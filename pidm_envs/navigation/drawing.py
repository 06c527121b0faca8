"""Pictures of an arena, drawn with NumPy alone. They are (side, side, 3) uint8, indexed [y, x]."""

import math
from functools import lru_cache

import numpy as np

from pidm_envs.navigation.arena import BODY, HALF, Arena

Colour = tuple[int, int, int]
FLOOR: Colour = (250, 250, 247)
WALL: Colour = (62, 68, 80)
AGENT: Colour = (0, 90, 220)
START: Colour = (150, 190, 240)
CURRENT_GOAL: Colour = (220, 40, 40)
LATER_GOAL: Colour = (245, 190, 70)
REACHED_GOAL: Colour = (175, 220, 185)


def draw_map(arena: Arena) -> np.ndarray:
    """The layout's walls, start and goals, one picture pixel to a room pixel."""
    image = _walls(arena, arena.size).copy()
    for centre, colour in [(arena.start, START), *((goal, LATER_GOAL) for goal in arena.goals)]:
        paint_bodies(image[None], centre[None], colour, arena.size)
    return image


def draw_scene(arena: Arena, side: int, goals: np.ndarray, reached: int) -> np.ndarray:
    """All but the agent: the walls, and each goal in the colour of its status. The result is read-only."""
    return _scene(arena, side, tuple(map(tuple, goals.tolist())), reached)


def draw_frame(arena: Arena, side: int, goals: np.ndarray, reached: int, position: np.ndarray) -> np.ndarray:
    """The scene with the agent on top."""
    image = draw_scene(arena, side, goals, reached).copy()
    paint_bodies(image[None], position[None], AGENT, arena.size)
    return image


def paint_bodies(images: np.ndarray, centres: np.ndarray, colour: Colour, room_size: int) -> None:
    """Paint one body into each of (n, side, side, 3) `images`, at (n, 2) `centres` in room pixels.

    A partly covered pixel is blended, so a small picture still shows movements of less than its pixel.
    """
    side = images.shape[1]
    scale = side / room_size
    span = min(math.ceil(BODY * scale) + 1, side)
    low = (np.rint(centres)[:, :, None] - HALF) * scale
    pixels = np.floor(low).clip(0, side - span).astype(np.intp) + np.arange(span)
    cover = (np.minimum(pixels + 1, low + BODY * scale) - np.maximum(pixels, low)).clip(0, 1)
    alpha = (cover[:, 1, :, None] * cover[:, 0, None, :])[..., None]
    patches = np.arange(len(images))[:, None, None], pixels[:, 1, :, None], pixels[:, 0, None, :]
    images[patches] = np.rint(images[patches] * (1 - alpha) + alpha * colour)


@lru_cache(maxsize=16)
def _scene(arena: Arena, side: int, goals: tuple[tuple[float, float], ...], reached: int) -> np.ndarray:
    image = _walls(arena, side).copy()
    # The current goal comes last, so that no other can hide it.
    for index in sorted(range(len(goals)), key=lambda index: index == reached):
        colour = REACHED_GOAL if index < reached else CURRENT_GOAL if index == reached else LATER_GOAL
        paint_bodies(image[None], np.array([goals[index]]), colour, arena.size)
    image.flags.writeable = False
    return image


@lru_cache(maxsize=8)
def _walls(arena: Arena, side: int) -> np.ndarray:
    """The empty room, each pixel shaded by the share of it that is wall."""
    share = np.zeros((arena.size, arena.size), dtype=np.float32)
    for left, top, width, height in arena.walls.tolist():
        share[top : top + height, left : left + width] = 1
    if side != arena.size:
        edges = np.linspace(0, arena.size, side + 1)[:, None]
        pixels = np.arange(arena.size)
        weights = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)).clip(0)
        weights = (weights * side / arena.size).astype(np.float32)
        share = weights @ share @ weights.T
    floor, wall = np.array([FLOOR, WALL], dtype=np.float32)
    return np.rint(floor + share[..., None] * (wall - floor)).astype(np.uint8)
