"""The tabulated collisions against the rules written out plainly."""

import numpy as np
import pytest

from pidm_envs.navigation.arena import MARGIN, load_arena
from pidm_envs.navigation.tasks import TASKS


def arena_of(name):
    return load_arena(TASKS[name].layout, TASKS[name].size)


def plain_move(arena, old, stick):
    """The new position, and the number of rounds that the bounce took."""
    new = np.round(old + 20 * stick, 3).clip(0, arena.size - 1)
    low, high = arena.walls[:, :2], arena.walls[:, :2] + arena.walls[:, 2:]
    for rounds in range(100):
        overlaps = np.minimum(np.rint(new) + 10, high) - np.maximum(np.rint(new) - 10, low)
        hits = [0, 0]
        for width, height in overlaps[(overlaps > 0).all(axis=1)]:
            axis, hit = (1, height) if width > height else (0, width)
            hits[axis] = max(hits[axis], hit + 1)
        if not any(hits):
            return new, rounds
        new = new + np.sign(old - new) * hits
    return old, 100


@pytest.mark.parametrize(
    ("name", "walls"), [("FourRoom", 49), ("Zigzag", 45), ("Maze", 75), ("Multiroom", 94)]
)
def test_the_tasks_have_the_published_walls_and_reachable_goals(name, walls):
    arena = arena_of(name)
    assert len(np.unique(arena.walls, axis=0)) == walls
    assert arena.reachable[tuple(arena.goals.astype(int).T)].all()


@pytest.mark.parametrize("name", TASKS)
def test_single_and_batched_moves_follow_the_rules(name):
    arena, rng = arena_of(name), np.random.default_rng(0)
    positions = arena.random_places(rng, 600)
    headings = rng.uniform(-1, 1, positions.shape)
    for _ in range(25):  # drive them into walls and corners
        positions = arena.move_batch(positions.T, (headings + rng.normal(0, 0.2, headings.shape)).T).T
    sticks = headings + rng.normal(0, 0.4, headings.shape)
    expected, rounds = zip(*map(plain_move, [arena] * 600, positions, sticks), strict=True)
    assert {0, 1, 2, 100} <= set(rounds)

    np.testing.assert_array_equal(arena.move_batch(positions.T, sticks.T).T, expected)
    single = [
        arena.move(*old, *stick) for old, stick in zip(positions.tolist(), sticks.tolist(), strict=True)
    ]
    np.testing.assert_array_equal(single, expected)


def test_bounces_at_an_open_edge_stay_within_the_margin():
    arena, rng = load_arena("@.#.#\n.....\n#...#\n..a..\n#.#.#", 125), np.random.default_rng(0)
    positions, lowest, highest = arena.random_places(rng, 2000).T, 0, 0
    for _ in range(100):
        positions = arena.move_batch(positions, rng.normal(0, 1, positions.shape))
        lowest, highest = min(lowest, positions.min()), max(highest, positions.max())
    assert -MARGIN <= lowest < 0 and highest <= arena.size + MARGIN


def test_random_places_avoid_closed_rooms():
    arena = load_arena("@..#...\n..a#...", 350)
    places = arena.random_places(np.random.default_rng(0), 2000)
    assert places[:, 0].max() == 140 and places[:, 0].min() == 0
