from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx

from pidm_agents.analysis.action_variance import action_variance
from pidm_agents.analysis.transitions import Transitions
from pidm_agents.data.demonstrations import Demonstrations


def single_steps(states, actions, futures):
    return Demonstrations.from_arrays(list(np.stack([states, futures], axis=1)), actions[:, None])


def delta(demos, clusters=40, **options):
    return action_variance(Transitions.of(demos, **options), clusters).delta


def changed(demos, change):
    return Demonstrations([replace(e, observations=change(e.observations)) for e in demos])


def test_delta_of_a_state_is_high_only_where_the_demonstrator_hesitates():
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (1500, 1))
    actions = 3 * states + (states > 0) * rng.choice([-1, 1], (1500, 1))
    found = action_variance(Transitions.of(single_steps(states, actions, states + actions)), 20)
    x = found.centres[:, 0]
    assert found.deltas[x > 0.15] == approx(1, abs=0.25)
    assert found.deltas[x < -0.15] == approx(0, abs=1e-6)  # although the action varies across each cluster
    assert found.delta == approx(0.5, abs=0.05)
    assert (found.of_triples()[states[:, 0] > 0.3] > 0.7).all()


@pytest.mark.parametrize("width", [1, 6])
def test_a_future_that_says_nothing_gives_zero_from_few_samples(width):
    estimates = []
    for seed in range(30):
        states, actions, futures = np.random.default_rng(seed).normal(size=(3, 40, width))
        estimates.append(delta(single_steps(states, actions[:, :1], futures), clusters=2))
    assert np.mean(estimates) == approx(0, abs=0.07)


def test_ids_count_as_categories_whatever_their_numbers():
    rng = np.random.default_rng(0)
    states, choice = rng.normal(size=(600, 1)), rng.integers(3, size=600)
    futures = states + choice[:, None] - 1
    for ids in ([0, 1, 2], [9, -3, 4]):
        demos = single_steps(states, np.array(ids)[choice], futures)
        assert delta(demos, 8) == approx(2 / 3, abs=0.03)  # the future tells all of 1 − Σp²
    as_floats = single_steps(states, choice.astype(float) + 5, futures)
    assert delta(as_floats, 8, action_space=spaces.Discrete(3, start=5)) == approx(2 / 3, abs=0.03)


def test_discrete_observations():
    rng = np.random.default_rng(0)
    states, actions = rng.integers(1, 5, 600), rng.integers(2, size=600)
    demos = single_steps(states, actions, states + 2 * actions - 1)
    assert delta(demos, observation_space=spaces.Discrete(6)) == approx(0.5, abs=0.02)


def test_units_structure_and_constant_columns_do_not_matter(cursor):
    demos = cursor()
    expected = delta(demos)
    assert expected == approx(2 * 0.4**4 / (0.4**2 + 0.1**2), rel=0.1)
    assert delta(changed(demos, lambda o: np.c_[o * [1000, 0.01] + [5, 0], np.ones(len(o))])) == approx(
        expected, rel=0.01
    )
    nested = changed(demos, lambda o: {"x": o[:, :1], "y": o[:, 1:]})
    box = spaces.Box(-99, 99, (1,))
    assert delta(nested) == approx(expected)
    assert delta(nested, observation_space=spaces.Dict(x=box, y=box)) == approx(expected)
    mixing = np.random.default_rng(0).normal(size=(2, 100))
    assert delta(changed(demos, lambda o: o @ mixing), 5) == approx(expected, rel=0.1)


def test_a_later_future_tells_less_of_the_first_action(cursor):
    assert delta(cursor(), k=4) == approx(delta(cursor()) / 4, rel=0.35)


def test_clusters_cover_every_step_once_and_never_mix_phases(cursor):
    data = Transitions.of(changed(cursor(), lambda o: np.c_[o, np.arange(len(o)) // 30]), match_on=[2])
    members = action_variance(data, 30).members
    assert sorted(np.concatenate(members)) == list(range(len(data)))
    assert {len(set(data.observations[cluster, 2])) for cluster in members} == {1}
    assert 25 <= len(members) <= 32


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda make: delta(make().without_actions()), "no action here is followed"),
        (lambda make: delta(make(1, 4)), "too few to estimate"),
        (lambda make: delta(make(), k=0), "k must be"),
        (lambda make: delta(make(), clusters=0), "number of clusters"),
        (lambda make: delta(make(), match_on=[2]), "columns are 0 to 1"),
    ],
)
def test_bad_input_names_its_cause(cursor, attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(cursor)
