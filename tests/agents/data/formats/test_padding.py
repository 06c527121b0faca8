"""Rows that only fill an array are no steps, in tables and in arrays."""

import numpy as np
import pandas as pd
import pytest

from pidm_agents.data.load import load_demos

pytestmark = pytest.mark.filterwarnings("error")
PADDED = np.array([0, 0, 0, 1, 1, 0, 0, 1, 1, 1], bool)
SEEN = np.array([1, 2, 3, 0, 0, 4, 5, 0, 0, 0.0])
EPISODES = [[1, 2, 3], [4, 5]]


@pytest.fixture(params=["csv", "npz"])
def read(request, tmp_path):
    def read(arrays, **options):
        path = tmp_path / f"log.{request.param}"
        pd.DataFrame(arrays).to_csv(path) if request.param == "csv" else np.savez(path, **arrays)
        return seen(load_demos(path, **options))

    return read


def seen(demos):
    return [episode.observations.ravel().tolist() for episode in demos]


@pytest.mark.parametrize(
    "marks",
    [
        {"is_pad": PADDED},
        {"action_is_pad": PADDED},
        {"observation.state_is_pad": PADDED},
        {"Padding": PADDED * 1},
        {"mask": ~PADDED},
        {"valid": ~PADDED},
        {"pad_mask": ~PADDED},
        {"padding_mask": PADDED},
    ],
    ids=lambda marks: next(iter(marks)),
)
@pytest.mark.parametrize("filler", [0, np.nan, -1])
def test_flagged_rows_are_left_out(read, marks, filler):
    values = np.where(PADDED, filler, SEEN)
    assert read({"obs": values, "action": values, "episode": np.arange(10) // 5, **marks}) == EPISODES


@pytest.mark.parametrize(
    ("marks", "options"),
    [
        ({}, {}),
        ({}, {"episode_length": 5}),
        ({"episode": np.zeros(10)}, {}),
        ({"episode": np.zeros(10), "step": np.arange(10)}, {}),
        ({"episode": np.where(PADDED, -1, np.arange(10) // 5), "step": np.arange(10) % 5 * ~PADDED}, {}),
        ({"done": PADDED | np.roll(PADDED, -1)}, {}),
    ],
)
def test_padding_ends_an_episode_however_the_others_are_marked(read, marks, options):
    assert read({"obs": SEEN, "action": SEEN, "is_pad": PADDED, **marks}, **options) == EPISODES


def test_the_padding_of_one_episode_does_not_cut_another_that_is_interleaved(tmp_path):
    rows = ["0,0,1,1,0", "1,0,4,1,0", "0,1,2,1,0", "1,1,0,0,1", "0,2,3,1,0"]
    (tmp_path / "a.csv").write_text("\n".join(["episode,step,obs,action,is_pad", *rows]))
    assert seen(load_demos(tmp_path / "a.csv")) == [[1, 2, 3], [4]]


def test_a_mask_over_real_rows_is_no_padding(read):
    values = np.arange(1.0, 11)
    assert read({"obs": values, "action": values, "mask": ~PADDED}, episode=False) == [values.tolist()]


def test_padding_alone_is_refused(read):
    with pytest.raises(ValueError, match="all its rows are flagged as padding"):
        read({"obs": SEEN, "action": SEEN, "is_pad": np.ones(10)})


def test_episodes_that_are_padded_at_their_start(tmp_path):
    values = SEEN[::-1].reshape(2, 5, 1)
    np.savez(tmp_path / "a.npz", obs=values, actions=values, is_pad=PADDED[::-1].reshape(2, 5))
    assert seen(load_demos(tmp_path / "a.npz")) == [[5, 4], [3, 2, 1]]


def test_zeros_that_no_flag_marks_are_cut_unless_the_episode_came_to_rest_there(tmp_path):
    np.save(tmp_path / "a.npy", np.stack([SEEN, SEEN], axis=1).reshape(2, 5, 2))
    with pytest.warns(UserWarning, match="episode 0 holds only zeros from row 3 on"):
        assert seen(load_demos(tmp_path / "a.npy", actions=-1)) == EPISODES
    assert load_demos(tmp_path / "a.npy", actions=-1, sparse=True).steps == 10
    np.savez(tmp_path / "b.npz", obs=[3, 2, 1, 0, 0, 0.0], actions=[-1, -1, -1, 0, 0, 0.0])
    assert load_demos(tmp_path / "b.npz", episode=False).steps == 6


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["action_logp", "action_timestamp", "action_mask_0", "action_valid"])
def test_a_column_about_the_actions_is_none_of_them_unless_named(tmp_path, suffix, name):
    pytest.importorskip("pyarrow")
    path = tmp_path / f"a.{suffix}"
    table = pd.DataFrame({"episode": 0, "obs": [1.0, 2.0], "action_pad_x": 0.5, name: 1.0})
    getattr(table, f"to_{suffix}")(path, index=False)
    assert load_demos(path).action_names == ("action_pad_x",)
    assert load_demos(path, actions=name).action_names == (name,)
