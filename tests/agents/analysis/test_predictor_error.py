import numpy as np
import pytest

from pidm_agents.analysis.predictor_error import held_out_error
from pidm_agents.data.demonstrations import Demonstrations


def demos(*episodes):
    return Demonstrations.from_arrays([np.array(episode, dtype=float) for episode in episodes])


def test_a_parallel_path_is_off_by_its_distance():
    path = np.column_stack([np.arange(10.0), np.zeros(10)])
    assert held_out_error(demos(path), demos(path)) == 0
    assert held_out_error(demos(path), demos(path + np.array([0, 3]))) == pytest.approx(3)


def test_neighbours_agree_on_the_phase_or_take_the_nearest_phase():
    train = demos([[0, 0], [10, 0]], [[5, 1], [-10, 1]])
    assert held_out_error(train, demos([[0, 1], [-10, 1]]), match_on=(1,)) == 0
    assert held_out_error(train, demos([[0, 1], [-10, 1]])) == pytest.approx(np.hypot(20, 1))
    assert held_out_error(train, demos([[0, 3], [-10, 3]]), match_on=(1,)) == pytest.approx(2)


@pytest.mark.parametrize("k", [1, 4])
def test_it_equals_a_search_of_every_state(k):
    rng = np.random.default_rng(0)
    episodes = [np.column_stack([rng.normal(size=(n, 2)), np.arange(n) > 5]) for n in (12, 20, 9, 15)]
    train, test = (
        [(e[t], e[min(t + k, len(e) - 1)]) for e in part for t in range(len(e) - 1)]
        for part in (episodes[:2], episodes[2:])
    )
    errors = [
        min((pair for pair in train if pair[0][2] == s[2]), key=lambda p: np.linalg.norm(p[0] - s))[1]
        - future
        for s, future in test
    ]
    expected = np.sqrt(np.square(errors).sum(axis=1).mean())
    found = held_out_error(demos(*episodes[:2]), demos(*episodes[2:]), match_on=(2,), k=k)
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        ([[0, 0], [1, 1]], {"k": 0}, "k must be"),
        ([[0, 0], [1, 1]], {"match_on": (2,)}, "column 2"),
        ([[0], [1]], {}, "2 columns"),
        ([[0, 0]], {}, "no future"),
    ],
)
def test_mistakes_are_named(test, options, message):
    with pytest.raises(ValueError, match=message):
        held_out_error(demos([[0, 0], [1, 1]]), demos(test), **options)
