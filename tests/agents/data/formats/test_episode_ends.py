"""What a file says of its episodes comes before what its shapes suggest."""

import numpy as np
import pandas as pd
import pytest

from pidm_agents.data.load import load_demos

pytestmark = pytest.mark.filterwarnings("error")
ROW = np.arange(60)


@pytest.fixture
def read(tmp_path):
    def read(arrays, **options):
        np.savez(tmp_path / "a.npz", **arrays)
        return load_demos(tmp_path / "a.npz", **options)

    return read


def lengths(demos):
    return [len(episode) for episode in demos]


@pytest.mark.parametrize(
    "marks",
    [
        {"terminals": ROW % 30 == 29},
        {"timeouts": (ROW == 29)[:, None], "terminals": ROW < 0},
        {"episode": ROW // 30},
        {"episode_ends": [30, 60]},
        {"is_first": ROW % 30 == 0},
        {"episode_lengths": [30, 30]},
    ],
    ids=lambda marks: next(iter(marks)),
)
@pytest.mark.parametrize("frames", [3, 4])
def test_stacked_frames_keep_their_marks(read, marks, frames):
    demos = read({"obs": np.ones((60, frames, 5)), "actions": np.ones((60, 3)), **marks})
    assert lengths(demos) == [30, 30] and demos[0].observations.shape == (30, frames, 5)


def test_rows_that_overlap_are_stacked_frames(read):
    stacked = np.lib.stride_tricks.sliding_window_view(np.arange(62.0), 3)[..., None]
    assert lengths(read({"obs": stacked, "actions": np.ones((60, 3))}, episode=False)) == [60]


@pytest.mark.parametrize(
    "marks",
    [
        {"step": ROW % 25},
        {"timestep": ROW % 25 + 1, "terminals": ROW == 24},
        {"frame_index": ROW % 25 + np.repeat([7, 2, 5], [25, 25, 10])},
        {"time": ROW % 25 * 0.02},
        {"Time (s)": ROW % 25 // 2 * 0.1},
        {"is_first": ROW % 25 == 0},
        {"t": np.select([ROW == 3, ROW == 24], [np.inf, np.nan], ROW % 25)},
    ],
    ids=lambda marks: next(iter(marks)),
)
def test_a_count_or_a_clock_that_starts_again_starts_an_episode(read, tmp_path, marks):
    arrays = {"obs": ROW + 1.0, "action": ROW / 2, **marks}
    pd.DataFrame(arrays).to_csv(tmp_path / "a.csv")
    assert lengths(read(arrays)) == lengths(load_demos(tmp_path / "a.csv")) == [25, 25, 10]


def test_counts_and_clocks_that_mark_no_episodes(tmp_path):
    def load(marks, **options):
        pd.DataFrame({"obs": ROW[:6], "action": 1, **marks}).to_csv(tmp_path / "a.csv")
        return load_demos(tmp_path / "a.csv", **options)

    with pytest.warns(UserWarning, match="read as one episode"):
        assert len(load({"time": "noon", "t": [20.5, 21, 20.9, 22, 20, 21], "timestep": 0.02})) == 1
    assert lengths(load({"k": [0, 1, 2, 3, 0, 1]}, step="k")) == [4, 2]
    assert lengths(load({"step": [0, 1, 2, 3, 0, 1]}, episode=False)) == [6]
    shuffled = {"step": [0, 1, 2, 5, 4, 3]}
    with pytest.raises(ValueError, match="line 6: 'step' neither counts up nor starts again"):
        load(shuffled)
    assert load(shuffled, step="step")[0].observations.ravel().tolist() == [0, 1, 2, 5, 4, 3]


def test_what_only_the_shapes_decide_is_said(read):
    with pytest.warns(UserWarning, match="60 episodes of 3 steps, from its shapes alone"):
        read({"obs": np.ones((60, 3, 5)), "actions": np.ones((60, 3))})
    chunks = {"obs": np.ones((60, 3, 5)), "actions": np.ones((60, 3, 2)), "done": ROW % 30 == 29}
    with pytest.warns(UserWarning, match="each row was read as a step"):
        assert len(read(chunks)) == 2
    assert len(read(chunks, done=False)) == 60 and len(read(chunks, done="done")) == 2
    assert [e.terminated for e in read(chunks | {"done": ROW > 0})[:2]] == [False, True]


REAL = np.arange(6) < np.array([[6], [4]])


@pytest.mark.parametrize(
    "marks",
    [
        {"lengths": [6, 4]},
        {"mask": REAL},
        {"action_is_pad": ~REAL},
        {"dones": np.arange(6) == np.array([[5], [3]])},
        {"dones": np.arange(6) >= np.array([[5], [3]])},
    ],
    ids=["lengths", "mask", "padding", "flags", "held flags"],
)
def test_padded_episodes_end_where_the_file_says(read, marks):
    values = REAL[..., None] * np.ones(2)
    demos = read({"obs": values, "actions": values, "rewards": values[..., 0], **marks})
    assert lengths(demos) == [6, 4] and demos[1].rewards.tolist() == [1] * 4
    assert demos[1].observations.all() and demos[1].terminated == ("dones" in marks)


def test_a_vector_environments_rows_hold_several_episodes(read):
    dones = np.arange(6) == np.array([[1], [3]])
    demos = read({"obs": np.ones((2, 7, 2)), "actions": np.ones((2, 6, 1)), "dones": dones})
    assert lengths(demos) == [2, 4, 4, 2] and [len(o) for o in demos.observations] == [2, 5, 4, 3]


def walk(ends, terminals, timeouts):
    """Steady progress, which starts again after each of `ends`."""
    rng, rows = np.random.default_rng(0), np.arange(ends[-1])
    steps = [rng.normal(1, 0.1, (n, 2)).cumsum(axis=0) for n in np.diff(ends, prepend=0)]
    flags = {"terminals": np.isin(rows, terminals), "timeouts": np.isin(rows, timeouts)}
    return {"obs": np.concatenate(steps), "action": np.ones(len(rows)), **flags}


@pytest.mark.parametrize(
    ("ends", "terminals", "timeouts", "plays_on"),
    [
        ([20, 40, 60], [*range(12, 20), 31, 32, 33], [19, 39, 59], True),
        ([20, 40, 60], [14, 52], [19, 39, 59], True),
        ([20, 45], [17, 18, 19, 42, 43, 44], [], True),
        ([15, 35, 47, 67], [14, 46], [34, 66], False),
        ([12, 20, 32, 40, 52, 60], [11, 31, 51], [19, 39, 59], False),
        ([1, 2, 3, 5, 6], [0, 1, 2, 4, 5], [], False),
    ],
    ids=["AntMaze", "one flag at the goal", "held flags", "Hopper", "rollouts of one length", "cards"],
)
@pytest.mark.parametrize("table", [False, True])
def test_terminals_end_an_episode_unless_play_goes_on(
    read, tmp_path, ends, terminals, timeouts, plays_on, table
):
    arrays = walk(ends, terminals, timeouts)
    pd.DataFrame(arrays | {"obs": arrays["obs"][:, 0]}).to_csv(tmp_path / "a.csv")

    def found(**options):
        demos = load_demos(tmp_path / "a.csv", **options) if table else read(arrays, **options)
        return np.cumsum(lengths(demos)).tolist()

    if plays_on:
        with pytest.warns(UserWarning, match="play goes on.*done=terminals,timeouts"):
            assert found() == ends
        assert found(done="terminals,timeouts") == sorted({row + 1 for row in terminals + timeouts})
    else:
        assert found() == ends


def test_flags_and_masks_are_no_actions(read, tmp_path):
    columns = {"obs_x": 1, "obs_is_pad": 0, "action_x": 2, "action_dpad": 3, "Action Is Pad": 0}
    columns |= {"action_mask_0": 1, "action_mask_1": 0, "action_logp": -1, "episode": 0}
    table = pd.DataFrame(columns, index=range(3))
    table.to_csv(tmp_path / "a.csv")
    arrays = {name: table[name].to_numpy() for name in table}
    patterns = {"observations": "obs_*", "actions": "action*"}
    for demos in (
        load_demos(tmp_path / "a.csv"),
        load_demos(tmp_path / "a.csv", **patterns),
        read(arrays, **patterns),
    ):
        assert demos[0].actions.tolist() == [[2, 3]] * 3 and demos[0].observations.size == 3
    assert load_demos(tmp_path / "a.csv", actions="action_mask_*")[0].actions[0].tolist() == [1, 0]


@pytest.mark.parametrize("marks", [{"Episode_Ends": [2, 6]}, {"Episode Starts": [1, 0, 1, 0, 0, 0]}])
def test_the_case_and_spacing_of_a_key_of_boundaries_do_not_matter(tmp_path, marks):
    np.savez(tmp_path / "a.npz", obs=np.arange(1.0, 7), actions=np.ones(6), **marks)
    assert [len(episode) for episode in load_demos(tmp_path / "a.npz")] == [2, 4]
