import textwrap
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from pidm_envs.navigation.tasks import MAZE

CLEAN = "########\n#......#\n#.@..#.#\n#....#a.\n#.b.....\n######.."
SPACED = CLEAN.replace(".", " ")


def make(layout, size=400):
    return gym.make("PIDM-Navigation-v0", layout=layout, size=size).unwrapped


@pytest.mark.parametrize(
    "typed",
    [
        SPACED,
        "\n" + textwrap.indent(SPACED, "    ") + "\n    ",
        "\n" + textwrap.indent(CLEAN, "\t") + "\n",
        textwrap.indent(CLEAN, "    ").lstrip(),
        CLEAN.replace("\n", "\r\n") + "\r\n",
        "\ufeff" + CLEAN,
        "\ufeff\r\n" + textwrap.indent(CLEAN, "  ").replace("\n", "  \r\n"),
        "\n".join(line.rstrip() for line in SPACED.splitlines()),
        "\n \n" + CLEAN + "\n\n\n",
    ],
)
def test_text_as_people_type_it_is_the_same_task(typed):
    clean, env = make(CLEAN), make(typed)
    assert env.task == clean.task
    np.testing.assert_array_equal(env.reset(seed=0)[0], clean.reset(seed=0)[0])
    np.testing.assert_array_equal(env.draw_map(), clean.draw_map())


def test_leading_floor_is_not_mistaken_for_indentation():
    assert make("######\n  @ a#\n  ####").task == make("######\n..@.a#\n..####").task


def test_the_task_is_named_by_its_cells_and_size():
    assert make(MAZE, 800).task == "Maze"
    names = {make(MAZE, 900).task, make(CLEAN).task, make(CLEAN, 500).task, make(CLEAN[:-1] + "#").task}
    assert len(names) == 4 and all(name.startswith("layout-") for name in names)


def test_a_marker_that_would_overlap_a_wall_stands_in_the_middle_of_its_cell():
    state, _ = make(CLEAN, 480).reset()
    # Cells are 60 × 80. The start is clear of walls, and 'a' is just right of one.
    assert state[:4].tolist() == [120, 160, 390, 280]


def test_a_room_needs_no_walls():
    assert make("@..\n..a").reset()[0].tolist() == [0, 0, 267, 200, 0]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (" \n", "empty"),
        ("#.a#", "no start; put one '@'"),
        ("#.@#", "no goal; put 'a'"),
        ("\n  #@.a\n  #..@", "two starts '@', at line 2, column 4 and at line 3, column 6"),
        ("@.a.a", "two goals 'a', at line 1, column 3 and at line 1, column 5"),
        ("@.a\n..c", "goal 'c' at line 2, column 3 but no goal 'b'"),
        ("@.a\n.X.", "unknown character 'X' at line 2, column 2; use '#'"),
        ("@\ta", r"unknown character '\\t' at line 1, column 2"),
        ("@.#..\n..#.a", "unreachable goal 'a' at line 2, column 5"),
        ("@#\n#a", "unreachable goal 'a'"),
        ("#" * 40 + "\n#@#" + "." * 30 + "a", r"no room for the agent at the start \(line 2, column 2\)"),
        ("@a" + "." * 199, "limit of 200 × 200 at line 1, column 201"),
        ("@a" + "\n." * 200, "limit of 200 × 200 at line 201, column 1"),
        pytest.param("." * 10**6, "over the limit of 100,000", id="huge"),
        ("levels/mine.txt", "not a file's name"),
        ("###\n    #@..a#", "left edge is unclear"),
    ],
)
def test_errors_name_the_place_and_the_fix(layout, message):
    with pytest.raises(ValueError, match=message) as error:
        make(layout)
    assert "\n" not in str(error.value)


def test_a_path_is_not_a_layout():
    with pytest.raises(TypeError, match="read_text"):
        make(Path("mine.txt"))


def test_reachability_counts_the_agents_size():
    door = "\n".join(["..@" + "." * 7, "." * 10, "####.#####", "." * 10, "..a" + "." * 7])
    assert make(door, 200).task.startswith("layout-")
    with pytest.raises(
        ValueError, match=r"unreachable goal 'a'.*20 pixels across.*18\.0 × 36\.0.*larger size"
    ):
        make(door, 180)
