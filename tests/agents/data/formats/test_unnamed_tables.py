"""Tables without a header, and observations and actions in two files."""

import numpy as np
import pandas as pd
import pytest

from pidm_agents.data.load import load_demos

pytestmark = pytest.mark.filterwarnings("error")
ROWS = "0,0.5,-1.25,2\n0,1.5,2.75,0\n1,2.5,3.5,1\n1,0.25,4.5,3\n"
SEEN, TAKEN = [[0.5, -1.25], [1.5, 2.75], [2.5, 3.5], [0.25, 4.5]], [[2], [0], [1], [3]]
SAVED = {
    "clean": ROWS,
    "spaces": "  " + ROWS.replace(",", "   ").replace("\n", " \n"),
    "tabs": ROWS.replace(",", "\t"),
    "decimal commas": ROWS.replace(",", ";").replace(".", ","),
    "Windows": "\ufeff" + ROWS.replace("\n", "\r\n"),
    "title": "Arm log, day 2\n# rate 50\n\n" + ROWS,
    "names": "run,x,y,force\n" + ROWS,
    "names in a comment": "# run x y force\n" + ROWS.replace(",", " "),
    "text ids": ROWS.replace("0,", "a,", 2).replace("\n1,", "\nb,"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "log.txt").write_bytes(text.encode())
        return load_demos(tmp_path / "log.txt", **options)

    return read


def joined(demos):
    return np.concatenate(demos.observations).tolist(), np.concatenate(demos.actions).tolist()


@pytest.mark.parametrize("form", SAVED)
def test_columns_by_number(read, form):
    for options in (
        {"observations": "1:3", "actions": 3},
        {"observations": [1, 2], "actions": "3"},
        {"actions": -1},
    ):
        demos = read(SAVED[form], episode=0, **options)
        assert len(demos) == 2 and joined(demos) == (SEEN, TAKEN)


def test_a_first_row_is_never_taken_for_names_in_silence(read):
    options = {"observations": [1, 2], "actions": 0, "episode": False}
    assert read("2,1,0\n5,4,3\n", **options)[0].observations.tolist() == [[1, 0], [4, 3]]
    with pytest.raises(ValueError, match="line 1, may be a step or the header that pandas writes"):
        read("0,1,2\n3,4,5\n", **options)
    assert (
        read("0,1,2\n3,4,5\n", header=True, **options).steps == read("0,1,2\n3,0.5,5\n", **options).steps == 1
    )
    assert read("0,1,2\n3,4,5\n", header=False, **options).steps == 2
    with pytest.raises(ValueError, match="line 1: '#DIV/0!' in column '0'"):
        read("#DIV/0!,1,2\n3,4,5\n", **options)
    with pytest.raises(ValueError, match="line 1: 'x' in column '1'"):
        read("0,x,2\n3,4,5\n6,7,8\n", **options)


def test_the_header_that_pandas_gives_an_array(read, tmp_path):
    demos = read(pd.DataFrame(np.c_[SEEN, TAKEN]).to_csv(index=False), actions=-1, episode=False)
    assert joined(demos) == (SEEN, TAKEN)
    for text in (pd.DataFrame(TAKEN, dtype=float).to_csv(index=False), "0\n0\n1\n3\n"):
        (tmp_path / "u.csv").write_text(text)
        assert read(ROWS, actions="u.csv", episode=False)[0].actions[1:].tolist() == TAKEN[1:]


def test_a_long_row_separated_by_spaces(read):
    assert read(f"{0.5:.40f} " * 4000, actions=-1, episode=False)[0].observations.shape == (1, 3999)


def test_an_empty_last_column_is_no_column(read):
    text = ROWS.replace("\n", ",\n")
    assert joined(read(text, episode=0, actions=3)) == (SEEN, TAKEN)
    assert joined(read(text, episode=0, actions=-1)) == (SEEN, TAKEN)


@pytest.mark.parametrize("header", ["t,400,410,u", ",0,1,2", "t,1,2,3"])
def test_numbers_that_head_columns_stay_names(read, header):
    _, *seen, taken = header.split(",")
    assert joined(read(f"{header}\n{ROWS}", observations=seen, actions=taken, episode=False)) == (SEEN, TAKEN)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "observations=0:4"),
        ({"observations": "1:3"}, "4 unnamed columns"),
        ({"actions": 4}, "columns 0 to 3"),
    ],
)
def test_columns_that_are_not_named_or_not_there(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(ROWS, **options)


@pytest.mark.parametrize(
    ("seen", "taken"),
    [
        ("observations.csv", "actions.csv"),
        ("Walker-v2_expert_states.dat", "Walker-v2_expert_actions.dat"),
        ("obs.npy", "acts.txt"),
    ],
)
def test_two_files(tmp_path, seen, taken):
    (np.save if seen.endswith(".npy") else np.savetxt)(tmp_path / seen, SEEN)
    np.savetxt(tmp_path / taken, TAKEN)
    with pytest.warns(UserWarning, match="read as one episode"):
        assert joined(load_demos(tmp_path)) == (SEEN, TAKEN)
    for actions in (taken, tmp_path / taken):
        demos = load_demos(tmp_path / seen, actions=actions, episode_length=2)
        assert len(demos) == 2 and joined(demos) == (SEEN, TAKEN)


def test_further_files_and_columns(tmp_path):
    for name, values in {
        "states": SEEN,
        "actions": TAKEN,
        "rewards": [0, 1, 0, 2],
        "dones": [0, 0, 1, 0],
    }.items():
        np.savetxt(tmp_path / f"{name}.txt", values)
    first, second = load_demos(tmp_path)
    assert first.rewards.tolist() == [0, 1, 0] and first.terminated and len(second) == 1
    pd.DataFrame(SEEN, columns=["x", "y"]).assign(episode=[7, 7, 8, 8], step=[0, 1, 0, 1]).to_csv(
        tmp_path / "a.csv"
    )
    pd.DataFrame(TAKEN).to_csv(tmp_path / "b.csv")
    demos = load_demos(tmp_path, observations="a.csv", actions="b.csv")
    assert len(demos) == 2 and joined(demos) == (SEEN, TAKEN)
    assert load_demos(tmp_path / "a.csv", observations="y", actions="b.csv")[1].observations.tolist() == [
        [3.5],
        [4.5],
    ]


def test_a_pair_an_episode_and_pairs_that_do_not_match(tmp_path):
    for i in (10, 9):
        np.savetxt(tmp_path / f"obs_{i}.txt", np.add(SEEN, i))
        np.savetxt(tmp_path / f"actions_{i}.txt", TAKEN)
    assert [e.observations[0, 0] for e in load_demos(tmp_path)] == [9.5, 10.5]
    for text, message in [
        ("1\n2\n", "4 observations for 2 steps"),
        ("1\nnan\n2\n3\n", "line 2, is blank or NaN"),
    ]:
        (tmp_path / "actions_9.txt").write_text(text)
        with pytest.raises(ValueError, match=message):
            load_demos(tmp_path)
    (tmp_path / "actions_9.txt").unlink()
    with pytest.raises(ValueError, match=r"actions beside .*obs_9\.txt are missing"):
        load_demos(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"actions=actions_9\.txt names no file"):
        load_demos(tmp_path / "obs_9.txt", actions="actions_9.txt")


def test_pairs_of_files_are_joined_by_their_headers(tmp_path):
    for number, (seen, taken) in enumerate([("x,y\n1,2\n", "u,v\n3,4\n"), ("y,x\n2,1\n", "v,u\n4,3\n")]):
        (tmp_path / f"obs_{number}.csv").write_text(seen)
        (tmp_path / f"actions_{number}.csv").write_text(taken)
    assert joined(load_demos(tmp_path)) == ([[1, 2]] * 2, [[3, 4]] * 2)
