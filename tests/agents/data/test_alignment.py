import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from pidm_agents import Demonstrations, load_demos
from pidm_agents.data.alignment import column_order
from pidm_agents.data.repair import flatten
from pidm_agents.data.selection import merge

VALUES = {"x": 1.0, "y": 2.0, "z": 3.0, "push": 4.0, "turn": 5.0}


def take(seen="x y z", taken="push turn"):
    """One episode in which every column holds the value of its name."""
    observations, actions = ([[[VALUES[name] for name in names.split()]] * 2] for names in (seen, taken))
    return Demonstrations.from_arrays(observations, actions).named(seen.split(), taken.split())


def box(width):
    return spaces.Box(-9, 9, (width,))


@pytest.mark.parametrize(
    ("given", "wanted", "order"),
    [
        ("z x y", "x y z", [1, 2, 0]),
        ("Elbow obs_wrist", "wrist obs_elbow", [1, 0]),
        ("pos_1 pos_0", "pos[0] pos[1]", [1, 0]),
        ("obs_1 obs_0", "obs_0 obs_1", [1, 0]),
        ("time x y action_x", "x y", [1, 2]),
        ("x X", "X x", [1, 0]),
        ("x y", "x y", None),
        ("x x", "x x", None),
        ("", "x y", None),
        ("0 1", "x y", None),
        ("y x", "observation.state[0] observation.state[1]", None),
        ("obs_0 obs_1 obs_2", "obs_0 obs_1", None),
        ("force", "action", None),
    ],
)
def test_columns_are_matched_by_name(given, wanted, order):
    found = column_order(given.split(), wanted.split(), "the rows")
    assert (None if found is None else found.tolist()) == order


@pytest.mark.parametrize(
    ("given", "wanted", "message"),
    [("x z", "x y", "lack 'y'"), ("a b", "x y", "lack 'x', 'y'"), ("x x y", "x y x", "cannot be matched")],
)
def test_names_that_conflict_are_refused(given, wanted, message):
    with pytest.raises(ValueError, match=f"the rows {message}"):
        column_order(given.split(), wanted.split(), "the rows")


def test_every_way_to_join_sets_lines_up_their_columns(tmp_path):
    first, second = take(), take("z x y", "turn push")
    first.save(tmp_path / "1.npz")
    second.save(tmp_path / "2.npz")
    numbered = take().named(["obs_0", "obs_1", "obs_2"], ["action_0", "action_1"])
    for both in (first + second, merge([first, second]), load_demos(tmp_path), numbered + first + second):
        assert (both.observation_names, both.action_names) == (("x", "y", "z"), ("push", "turn"))
        assert (both[-1].observations[0].tolist(), both[-1].actions[0].tolist()) == ([1, 2, 3], [4, 5])


def test_sets_with_other_columns_are_not_joined():
    with pytest.raises(ValueError, match="the actions of episode 0 lack 'turn'"):
        take() + take(taken="push x")
    with pytest.raises(ValueError, match="observations of shape"):
        take("x y") + take("z y x")


def test_reading_with_new_names_lets_such_sets_be_joined(tmp_path):
    take(taken="push x").save(tmp_path / "a.npz")
    assert (take() + load_demos(tmp_path / "a.npz", action_names="turn,push"))[1].actions[0].tolist() == [
        1,
        4,
    ]


def test_arrays_that_are_joined_into_actions_keep_their_keys_as_names(tmp_path):
    arrays = {"obs": np.ones((2, 1)), "u_arm": [[1, 2]] * 2, "u_grip": [3, 3]}
    np.savez(tmp_path / "1.npz", **arrays)
    np.savez(tmp_path / "2.npz", **dict(reversed(arrays.items())))
    demos = load_demos(tmp_path, actions="u_*")
    assert demos.action_names == ("u_arm[0]", "u_arm[1]", "u_grip")
    assert demos[1].actions[0].tolist() == [1, 2, 3]


def test_data_frames_are_matched_by_their_headers():
    table = pd.DataFrame([VALUES] * 2)
    seen, taken = [table[["x", "y"]], table[["y", "x"]]], [table[["push", "turn"]], table[["turn", "push"]]]
    demos = Demonstrations.from_arrays(seen, taken)
    assert (demos[1].observations[0].tolist(), demos[1].actions[0].tolist()) == ([1, 2], [4, 5])
    assert Demonstrations.from_arrays(seen, observation_names=["y", "x"])[0].observations[0].tolist() == [
        2,
        1,
    ]


def test_flattened_keys_are_matched_to_a_dict_space():
    one = {"pos": [[1, 2]], "arm": {"grip": [3], "angle": [4]}, "pos_goal": [[5, 6]]}
    flat = flatten(Demonstrations.from_arrays([one, dict(reversed(one.items()))]))
    space = spaces.Dict(
        [("pos_goal", box(2)), ("arm", spaces.Dict([("angle", box(1)), ("grip", box(1))])), ("pos", box(2))]
    )
    assert [episode.observations[0].tolist() for episode in flat.aligned_to(space)] == [
        [5, 6, 4, 3, 1, 2]
    ] * 2


def test_a_tables_columns_are_matched_to_the_keys_that_they_start_with():
    space = spaces.Dict([("grip", box(1)), ("state", box(2))])
    named = take().named(["obs_state_x", "obs_state_y", "obs_grip"])
    assert take().named(["state_x", "state_y", "grip"]).aligned_to(space)[0].observations[0, 0] == 3
    assert named.aligned_to(space)[0].observations[0].tolist() == [3, 1, 2]
    assert take().aligned_to(space)[0].observations[0].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"do not fit the space's keys and widths: 'grip' \(1\)"):
        take().named(["x", "y", "grip"]).aligned_to(space)


@pytest.mark.parametrize(
    ("given", "order"),
    [
        (["g", "q_1", "q_0"], [0, 2, 1]),
        (["q[10]", "q[9]", "g"], [2, 1, 0]),
        (["q_y", "q_x", "g"], [2, 0, 1]),
        (["g", "q_0", "q_1"], [0, 1, 2]),
        (["grip", "joint_1", "joint_0"], [0, 1, 2]),
    ],
)
def test_the_columns_of_a_key_go_by_their_numbers(given, order):
    space = spaces.Dict({"g": spaces.Box(0, 9, (1,)), "q": spaces.Box(0, 9, (2,))})
    demos = Demonstrations.from_arrays([[[0, 1, 2]]], observation_names=given)
    assert demos.aligned_to(space)[0].observations.tolist() == [order]
