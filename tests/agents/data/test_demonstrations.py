import numpy as np
import pytest

from pidm_agents.data.demonstrations import Demonstrations

SEEN, TAKEN = np.arange(8.0).reshape(4, 2), np.array([0, 2, 3])


def numbered(count):
    return Demonstrations.from_arrays([np.full((2, 1), i) for i in range(count)], [[0]] * count, task="Toy")


def numbers(demos):
    return [int(episode.observations[0, 0]) for episode in demos]


def test_the_final_observation_and_the_actions_are_optional():
    demos = Demonstrations.from_arrays([SEEN, SEEN[:3], SEEN], [TAKEN, TAKEN[:, None], None])
    assert [len(episode) for episode in demos] == [3, 3, 3]
    assert demos.without_actions().steps == 8


def test_it_keeps_a_copy_that_cannot_change():
    seen = SEEN.copy()
    (episode,) = Demonstrations.from_arrays([{"arm": seen}], [TAKEN])
    seen[0] = 9
    assert np.array_equal(episode.observations["arm"], SEEN)
    with pytest.raises(ValueError, match="read-only"):
        episode.observations["arm"][0] = 9


def test_samples_are_seeded_and_nested():
    demos = numbered(20)
    assert numbers(demos.sample(10, seed=1))[:3] == numbers(demos.sample(3, seed=1))
    assert numbers(demos.sample(10, seed=1)) != numbers(demos.sample(10, seed=2))
    assert sorted(numbers(demos.sample(20))) == list(range(20))
    with pytest.raises(ValueError, match="ask for 1 to 20"):
        demos.sample(21)


def test_slicing_and_joining_keep_the_task():
    joined = numbered(5)[1:3] + numbered(5)[[4, 0]]
    assert (numbers(joined), joined.task) == ([1, 2, 4, 0], "Toy")
    with pytest.raises(ValueError, match="of Toy and of Other"):
        joined + Demonstrations(joined.episodes, task="Other")


def test_imitations_trajectories():
    types = pytest.importorskip("imitation.data.types")
    (plain,) = Demonstrations.from_trajectories(
        [types.TrajectoryWithRew(SEEN, TAKEN, None, True, np.ones(3))]
    )
    assert plain.terminated and plain.rewards.sum() == 3 and np.array_equal(plain.actions, TAKEN)
    parts = types.DictObs({"arm": SEEN})
    (keyed,) = Demonstrations.from_trajectories([types.Trajectory(parts, TAKEN, None, False)])
    assert np.array_equal(keyed.observations["arm"], SEEN) and keyed.rewards is None


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        ([], None, "no episodes"),
        (SEEN, TAKEN, r"observations=\[array\]"),
        ([SEEN], [TAKEN, TAKEN], "1 episodes of observations but 2 of actions"),
        ([SEEN], [TAKEN[:2]], "4 observations for 2 actions"),
        ([SEEN, np.where(SEEN == 5, np.nan, SEEN)], None, "episode 1: NaN .* step 2, column 1"),
        ([SEEN, SEEN[:, :1]], None, r"episode 1 has observations of shape \(1,\)"),
        ([[[1, 2], [3]]], None, "differ in width"),
        ([SEEN], [["left"] * 3], "must be numbers"),
    ],
)
def test_mistakes(observations, actions, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations.from_arrays(observations, actions)
